//! Uploads, WebSockets, server-sent events and OAuth2, against FastAPI, uvicorn and oauthlib.

use insitu_model::Verdict::{Error, Inconc};
use insitu_process::Child;

use crate::{rig::*, servers::*};

async fn shop() -> (Rig, Child) {
    let port = Port::reserve();
    let rig = Rig::at(format!("http://127.0.0.1:{}", port.number));
    rig.write("shop.py", include_str!("services/shop.py"));
    let server = port.serve(&rig, "python3 -m uvicorn shop:app --port PORT").await;
    (rig, server)
}

#[tokio::test]
#[ignore = "needs FastAPI and python-multipart"]
async fn a_multipart_upload_arrives_whole() {
    let (rig, _server) = shop().await;
    rig.write("zeros.bin", vec![0; 1 << 20]);
    let test = r#"
        - http:
            method: POST
            path: /upload
            multipart:
              title: 1.10
              files: [{ file: zeros.bin }, { text: abc, filename: 'a"b.txt', type: text/plain }]
          expect:
            json:
              $.title: "1.10"
              $.names: [zeros.bin application/octet-stream, a%22b.txt text/plain]
              $.digests: [3b71f43ff30f4b15b5cd85dd9e95ebc7e84eb5a3, a9993e364706816aba3e25717850c26c9cd0d89d]"#;
    rig.passes(test).await;
    assert_eq!(rig.load(test).unwrap().files(), ["zeros.bin"]);
}

#[tokio::test]
#[ignore = "needs FastAPI and websockets"]
async fn a_live_websocket_gets_a_message_only_after_it_has_shown_the_tag() {
    let (mut rig, _server) = shop().await;
    let talk = |path: &str| {
        format!(
            "- websocket: {{ send: '{path}', json: {{ n: 1 }} }}
- {{ websocket: {{ await: '{path}' }}, expect: {{ json: {{ $.n: 1 }} }} }}
- {{ websocket: {{ await: '{path}' }}, expect: {{ body: welcome }} }}"
        )
    };
    assert!(!rig.ends(Inconc, "did not show that it reads the tag", &talk("/chat")).await.wrote);
    rig.passes("- { http: /said, expect: { json: { $: [] } } }").await;
    assert!(rig.passes(&talk("/chat?aware=1")).await.wrote);
    rig.is_copy = true;
    rig.passes(&talk("/chat")).await;
    rig.fails("answered 403 and opened no WebSocket", "- websocket: { await: /other }").await;
    let closed = "
        - websocket: { send: /chat, body: bye }
        - alt: [{ websocket: { await: /chat }, expect: { body: more }, verdict: fail }, { after: 20s, verdict: pass }]";
    rig.fails("closed the WebSocket with 4000 as asked", closed).await;
}

#[tokio::test]
#[ignore = "needs FastAPI"]
async fn an_event_that_comes_before_its_step_is_not_missed() {
    let (rig, _server) = shop().await;
    let test = r#"
        - http: { method: POST, path: '/news?text=sold' }
        - sse: { await: /events }
          expect: { headers: { sse-event: news, sse-id: 1 }, json: { $.text: sold } }
        - { sse: { await: /events }, expect: { body: "two\nlines", headers: { sse-event: message } } }
        - alt: [{ sse: { await: /events }, verdict: fail }, { after: 50ms, verdict: pass }]"#;
    rig.passes(test).await;
    let ended = "
        - sse: { open: /events }
        - http: { method: POST, path: '/news?text=end' }
        - { sse: { await: /events }, expect: { body: never } }";
    rig.fails("the event stream ended", ended).await;
    rig.fails("answered 200 and opened no text/event-stream", "- sse: { await: /said }").await;
}

#[tokio::test]
#[ignore = "needs FastAPI and oauthlib"]
async fn a_component_gets_one_masked_token_for_all_steps() {
    let (rig, _server) = shop().await;
    let url = format!("{}/token/", rig.address);
    let settings = |url: &str, more: &str| {
        format!(
            "headers: {{ X-Shop: north }}, auth: {{ oauth2: {{ token_url: '{url}', client_id: tester, \
             client_secret: '{{{{ secret.CLIENT }}}}', form: {{ scope: orders }}, {more} }} }}"
        )
    };
    let rig = rig.with("CLIENT", "s3cret").set(&settings(&url, ""));
    let test = "
        - { http: /private, expect: { json: { $.shop: north } } }
        - { http: { path: /private, headers: { x-shop: south } }, expect: { json: { $.shop: south, $.issued: 1 } } }
        - { http: { path: /private, auth: none }, expect: { status: 401 } }
        - { http: { path: /private, headers: { Authorization: Bearer other } }, expect: { status: 401 } }";
    rig.passes(test).await;
    let rig = rig.set(&settings(&url, "credentials_in_form: true"));
    rig.fails(r#"got "***""#, "- { http: /private, expect: { json: { $.token: shown } } }").await;
    let rig = rig.with("CLIENT", "wrong");
    rig.ends(Error, "401 Unauthorized invalid_client", "- http: /private").await;
    let (web, _) = Web::start().await;
    let rig = rig.set(&settings(&format!("http://{}/token", web.socket), ""));
    rig.ends(Error, "200 OK, with no `access_token`", "- http: /private").await;
    let closed = Port::reserve();
    let rig = rig.set(&settings(&format!("http://127.0.0.1:{}/token", closed.number), ""));
    rig.ends(Inconc, "got no OAuth2 token", "- http: /private").await;
}
