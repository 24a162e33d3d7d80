use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use flate2::{
    Compression,
    write::{DeflateEncoder, GzEncoder, ZlibEncoder},
};
use insitu_model::Verdict::{Inconc, Pass};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{rig::*, servers::*};

#[tokio::test]
async fn a_failure_shows_the_step_the_request_and_expected_beside_actual() {
    let (web, rig) = Web::start().await;
    let test = "
        - http: /first
        - name: help
          http: { method: post, path: /help, json: { patient: 7 } }
          expect: { status: 201, json: { $.json.patient: 8 } }
        - http: /never";
    let outcome =
        rig.fails("step 2 (help): status: expected 201, got 200 (and 1 more)", test).await;
    let failure = &outcome.failures[0];
    assert_eq!(failure.request, format!("POST http://{}/help", web.socket));
    let mismatch = &failure.mismatches[1];
    assert_eq!(
        [&mismatch.subject, &mismatch.expected, &mismatch.actual],
        ["json $.json.patient", "8", "7"]
    );
    assert!(
        failure.transcript.contains("> {\"patient\":7}\n< 200 after"),
        "{}",
        failure.transcript
    );
    assert_eq!(web.requests(), ["GET /first", "POST /help"]);
    assert_eq!(*rig.progress.lock().unwrap(), ["0 GET /first", "1 POST /help"]);
    assert!(outcome.wrote);
}

#[tokio::test]
async fn a_step_that_expects_no_status_needs_success() {
    let (_, rig) = Web::start().await;
    rig.fails(
        "expected 2xx, got 500",
        "- { http: '/?status=500', expect: { body: { contains: GET } } }",
    )
    .await;
    let outcome = rig.passes("- { http: '/?status=404', expect: { status: [200, 4xx] } }").await;
    assert!(!outcome.wrote);
}

#[tokio::test]
async fn the_tag_cannot_be_displaced() {
    let (web, rig) = Web::start().await;
    let headers = "{ X-Insitu-Test: mine, baggage: ['a=1;p=2, insitu-test = mine', b=2] }";
    rig.passes(&format!("- http: {{ path: /, headers: {headers} }}")).await;
    let headers = &web.seen()[0]["headers"];
    assert_eq!(headers["x-insitu-test"], TOKEN);
    assert_eq!(headers["baggage"], format!("insitu-test={TOKEN},a=1;p=2,b=2"));
}

#[tokio::test]
async fn values_stay_data() {
    let (web, rig) = Web::start().await;
    let value = "a/../b?c=\"d\" #&é";
    let test = r#"
        - http: { method: POST, json: { text: "{{ env.VALUE }}", id: 9007199254740993 } }
          capture: { text: $.json.text, id: $.json.id }
        - http:
            method: PUT
            path: "/x/{{ text }}?id={{ id }}"
            query: { q: "{{ text }}", v: [1.10, no] }
            json: { id: "{{ id }}", "{{ text }}": "<{{ text }}>" }
        - http: { method: POST, form: { f: "{{ text }}" }, auth: { basic: { user: u, password: "p:w" } } }
        - http: { method: POST, body: "{{ text }}", auth: { bearer: t }, cookies: { c: "x; admin=1" } }"#;
    rig.with("VALUE", value).passes(test).await;
    let (seen, encoded) = (web.seen(), "a%2F..%2Fb%3Fc%3D%22d%22%20%23%26%C3%A9");
    assert_eq!(seen[1]["uri"], format!("/x/{encoded}?id=9007199254740993&q={encoded}&v=1.10&v=no"));
    assert_eq!(seen[1]["json"], json!({ "id": 9007199254740993u64, value: format!("<{value}>") }));
    assert_eq!(seen[2]["body"], format!("f={}", encoded.replace("%20", "+")));
    assert_eq!(seen[2]["headers"]["authorization"], "Basic dTpwOnc=");
    assert_eq!(seen[3]["body"], value);
    assert_eq!(seen[3]["headers"]["authorization"], "Bearer t");
    assert_eq!(seen[3]["headers"]["cookie"], "c=x%3B%20admin=1");
}

#[tokio::test]
async fn no_captured_value_leads_out_of_the_component() {
    let (web, mut rig) = Web::start().await;
    rig.address += "/shop";
    let test = |value: &str, step: &str| {
        format!("- {{ http: '/?body={value}', capture: {{ x: body }} }}\n- http: {step}")
    };
    rig.fails("was not sent", &test("..", "'/{{ x }}/admin'")).await;
    rig.fails("was not sent", &test("../admin", "'/{{ x }}'")).await;
    rig.fails("was not sent", &test("", "'/{{ x }}/host'")).await;
    rig.fails("line break", &test("a%0D%0Ab:c", "{ headers: { h: '{{ x }}' } }")).await;
    assert_eq!(web.requests(), ["GET /shop/"; 4]);
    rig.passes(&test("http://elsewhere/", "'{{ x }}'")).await;
    assert_eq!(web.requests()[5], "GET /shop/http%3A%2F%2Felsewhere%2F");
}

#[tokio::test]
async fn redirects_are_followed_only_when_asked_and_only_within_the_component() {
    let ((web, rig), (other, _)) = (Web::start().await, Web::start().await);
    let post = |status, to: &str, follow| {
        format!(
            "- http: {{ method: POST, path: '/a?status={status}&header=location:{to}', body: b, follow_redirects: {follow} }}"
        )
    };
    rig.fails("got 307", &post(307, "/b", false)).await;
    rig.passes(&post(308, "/b", true)).await;
    rig.passes(&post(303, "c", true)).await;
    rig.ends(Inconc, "leaves the component", &post(307, &format!("//{}/d", other.socket), true))
        .await;
    assert_eq!(web.requests(), ["POST /a", "POST /a", "POST /b", "POST /a", "GET /c", "POST /a"]);
    assert_eq!([&web.seen()[2]["body"], &web.seen()[4]["body"]], ["b", ""]);
    assert_eq!(web.seen()[2]["headers"]["x-insitu-test"], TOKEN);
    assert!(other.seen().is_empty());
    rig.fails("more than 10 redirects", &post(307, "%23again", true)).await;
}

#[tokio::test]
async fn cookies_go_back_where_they_belong() {
    let (_, rig) = Web::start().await;
    let test = "
        - http: { path: /, query: { header: ['set-cookie:a=1', 'set-cookie:b=2; Path=/in; Secure'] } }
        - { http: /inside, expect: { json: { $.headers.cookie: a=1 } } }
        - { http: /in/x, expect: { json: { $.headers.cookie: b=2; a=1 } } }
        - http: { path: /, query: { header: 'set-cookie:a=; Max-Age=0' } }
        - { http: /, expect: { json: { $.headers.cookie: { exists: false } } } }";
    rig.passes(test).await;
}

#[tokio::test]
async fn http2_and_ipv6() {
    let (_, rig) = Web::start_on("[::1]:0").await;
    let test = "
        - { http: { path: /, http2: true }, expect: { json: { $.version: HTTP/2.0 } } }
        - { http: /, expect: { json: { $.version: HTTP/1.1, $.headers.host: { regex: '^\\[::1\\]:' } } } }";
    rig.passes(test).await;
}

async fn serving(encoding: &str, body: &[u8]) -> Rig {
    let head = format!(
        "HTTP/1.1 200 OK\r\ncontent-encoding: {encoding}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    canned("http", [head.as_bytes(), body].concat()).await
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_compressed_body_is_decoded_and_a_cut_one_never_passes() {
    let text = b"hello, hello, hello";
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflate.write_all(text).unwrap();
    let mut raw = DeflateEncoder::new(Vec::new(), Compression::fast());
    raw.write_all(text).unwrap();
    let zstd =
        ruzstd::encoding::compress_to_vec(&text[..], ruzstd::encoding::CompressionLevel::Fastest);
    // One uncompressed block of 19 bytes, and the empty last block.
    let brotli = [&[0x20, 0x01, 0x10], &text[..], &[0x03]].concat();
    let bodies = [
        ("gzip", gzip(text)),
        ("GZIP, gzip", gzip(&gzip(text))),
        ("deflate", deflate.finish().unwrap()),
        ("deflate", raw.finish().unwrap()),
        ("zstd", zstd),
        ("br", brotli),
    ];
    for (encoding, body) in bodies {
        serving(encoding, &body)
            .await
            .passes("- { http: /, expect: { body: 'hello, hello, hello' } }")
            .await;
        serving(encoding, &body[..body.len() - 5]).await.fails("is not valid", "- http: /").await;
    }
    serving("compress", text).await.ends(Inconc, "cannot decode", "- http: /").await;
}

#[tokio::test]
async fn json_may_start_with_a_byte_order_mark() {
    let rig = serving("identity", "\u{feff}{\"id\": 7}".as_bytes()).await;
    rig.passes("- { http: /, expect: { json: { $.id: 7 } } }").await;
}

#[tokio::test]
async fn bodies_past_the_limits_are_not_judged() {
    let bomb = gzip(&vec![0; 1 << 20]).repeat(1000);
    serving("gzip", &bomb).await.ends(Inconc, "limit of 8 MiB", "- http: /").await;
    let endless = listen("127.0.0.1:0", async |mut stream| {
        let _ = stream.read(&mut [0; 4096]).await;
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
        while stream.write_all(&[b'x'; 1 << 16]).await.is_ok() {}
    });
    Rig::at(endless.await)
        .ends(Inconc, "limit of 8 MiB", "- { http: /, expect: { body: { contains: x } } }")
        .await;
    let list = format!("[{}0]", "0,".repeat(300_000));
    let test = "- { http: /, expect: { json: { '$[0]': 0 } } }";
    serving("identity", list.as_bytes()).await.ends(Inconc, "250,000", test).await;
    serving("identity", "[".repeat(100_000).as_bytes()).await.fails("expected JSON", test).await;
}

#[tokio::test]
async fn a_system_that_is_down_silent_or_breaks_off_fails() {
    let port = Port::reserve();
    let down = Rig::at(format!("127.0.0.1:{}", port.number));
    assert!(!down.fails("cannot connect", "- http: { method: POST }").await.wrote);
    let (_, rig) = Web::start().await;
    rig.fails("no reply within", "- { http: /?hang, timeout: 50ms }").await;
    rig.fails("step 1", "timeout: 50ms\nsteps: [{ http: '/?hang' }]").await;
    rig.fails("time: expected within 1ms", "- { http: '/?delay=20', expect: { within: 1ms } }")
        .await;
    canned("http", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\ncut")
        .await
        .fails("no whole reply", "- http: /")
        .await;
    canned("http", "+OK\r\n").await.fails("no whole reply", "- http: /").await;
}

#[tokio::test]
async fn a_gates_own_reply_meets_no_expectation() {
    let (_, rig) = Web::start().await;
    let test = |header| {
        format!("- {{ http: '/?status=502&header={header}:why', expect: {{ status: 502 }} }}")
    };
    rig.ends(Inconc, "refused the test's request: why", &test("x-insitu-refused")).await;
    rig.fails("did not answer: why", &test("x-insitu-failed")).await;
    rig.ends(Pass, "", &test("x-other")).await;
}

#[tokio::test]
async fn a_write_on_a_dying_connection_is_not_sent_again() {
    let writes = Arc::new(AtomicUsize::new(0));
    let counter = writes.clone();
    let socket = listen("127.0.0.1:0", move |mut stream| {
        let writes = counter.clone();
        async move {
            let mut request = [0; 4096];
            while stream.read(&mut request).await.unwrap() > 0 && request.starts_with(b"GET") {
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
            }
            writes.fetch_add(request.starts_with(b"PUT").into(), SeqCst);
        }
    });
    let outcome = Rig::at(socket.await).fails("step 2", "- http: /\n- http: { method: PUT }").await;
    assert_eq!((writes.load(SeqCst), outcome.wrote), (1, true));
}

#[tokio::test]
async fn a_server_that_closes_after_each_reply_is_dialled_again() {
    let rig = canned("http", "HTTP/1.0 200 OK\r\n\r\nok").await;
    rig.passes("- { http: /, expect: { body: ok }, repeat: 20 }").await;
}

#[tokio::test]
async fn a_file_is_sent_as_it_is() {
    let (web, rig) = Web::start().await;
    rig.write("body.txt", "{{ not a hole");
    rig.passes("- http: { method: PUT, body_file: body.txt }").await;
    assert_eq!(web.seen()[0]["body"], "{{ not a hole");
}

#[tokio::test]
async fn a_captured_link_is_requested_if_it_stays_within_the_component() {
    let (web, rig) = Web::start().await;
    let follow = |link: &str| {
        format!(
            "- {{ http: {{ path: /a/b, query: {{ header: 'location:{link}' }} }}, capture: {{ at: {{ header: location }} }} }}
- http: /other/page
- http: {{ link: '{{{{ at }}}}' }}"
        )
    };
    let absolute = format!("http://{}/x?y=%2F#z", web.socket);
    for (link, sent) in
        [("/orders/7", "/orders/7"), ("c", "/a/c"), ("?p=2", "/a/b?p=2"), (&absolute, "/x?y=%2F")]
    {
        rig.passes(&follow(link)).await;
        assert_eq!(web.seen().last().unwrap()["uri"], sent);
    }
    let (other, _) = Web::start().await;
    let elsewhere = follow(&format!("//{}/x", other.socket));
    rig.ends(insitu_model::Verdict::Inconc, "leaves the component", &elsewhere).await;
    rig.set(&format!("also_at: 'http://{}'", other.socket)).passes(&elsewhere).await;
    assert_eq!((web.requests().pop().unwrap().as_str(), other.seen().len()), ("GET /x", 0));
}
