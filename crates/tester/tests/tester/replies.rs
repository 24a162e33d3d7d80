//! Servers and texts that are not by the book.

use std::sync::{Arc, Mutex};

use insitu_model::Verdict::{self, Fail, Inconc, Pass};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{rig::*, servers::*};

#[tokio::test]
async fn text_is_decoded_by_its_charset_and_else_meets_no_rule() {
    let latin = b"Zugriff ung\xfcltig";
    let utf16: Vec<u8> = "\u{feff}ungültig".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let page = [b"<meta charset=windows-1252>", &latin[..]].concat();
    let cases: [(&str, &[u8], [Verdict; 2]); 7] = [
        ("text/html; charset=ISO-8859-1", latin, [Pass, Fail]),
        ("text/plain;Charset=\"utf-16\"", &utf16, [Pass, Fail]),
        ("text/html", &page, [Pass, Fail]),
        ("text/plain", "ungültig".as_bytes(), [Pass, Fail]),
        ("text/plain; charset=utf-8", latin, [Inconc, Inconc]),
        ("text/plain; charset=martian", latin, [Inconc, Inconc]),
        ("text/plain", latin, [Inconc, Inconc]),
    ];
    for (kind, body, verdicts) in cases {
        let head = format!("HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n");
        let rig = canned("http", [head.as_bytes(), body].concat()).await;
        let rules = ["{ contains: ungültig }", "{ not: { contains: ungültig } }"];
        for (rule, verdict) in rules.into_iter().zip(verdicts) {
            rig.ends(verdict, "", &format!("- {{ http: /, expect: {{ body: {rule} }} }}")).await;
        }
    }
    let json = b"HTTP/1.0 200 OK\r\nContent-Type: application/json; charset=latin1\r\nX-Name: J\xfcrg\r\n\r\n[\"\xfc\"]";
    let test = "- { http: /, expect: { json: { $: [ü] }, headers: { x-name: Jürg } } }";
    canned("http", &json[..]).await.passes(test).await;

    let raw = canned("tcp", &b"\xff\x00ready ung\xfcltig"[..]).await;
    raw.passes("- { tcp: hi, expect: { body: { contains: ready } } }").await;
    raw.ends(
        Inconc,
        "not valid UTF-8",
        "- { tcp: hi, expect: { body: { not: { contains: ungültig } } } }",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_reply_that_curl_reads_is_read() {
    let many =
        format!("HTTP/1.1 200 OK\r\n{}Content-Length: 2\r\n\r\nhi", "X-A: b\r\n".repeat(500));
    for reply in [
        "HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200  OK\nContent-Length: 2\n\nhi",
        "HTTP/1.1 200 OK\r\nX-A : b\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nX-A: b\r\n c\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nX (a): b\r\nX-B: \x01\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nhi and more",
        "HTTP/1.1 200 OK\r\nContent-Encoding: UTF-8\r\n\r\nhi",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;a=b\nh\n1 \r\ni\r\n0\r\nX-A: b\r\n\r\n",
        &many,
    ] {
        let rig = canned("http", reply.to_owned()).await;
        let mut curl = tokio::process::Command::new("curl");
        let curl = curl.args(["-s", "--noproxy", "*", &rig.address]).output().await.unwrap();
        assert_eq!((curl.status.code(), &curl.stdout[..]), (Some(0), &b"hi"[..]), "{reply}");
        rig.passes("- { http: /, expect: { body: hi }, repeat: 1 }").await;
    }
}

#[tokio::test]
async fn a_reply_of_unclear_length_is_not_judged_and_a_cut_one_fails() {
    for (rest, verdict) in [
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi", Inconc),
        ("Content-Length: two\r\n\r\nhi", Inconc),
        ("Transfer-Encoding: chunked\r\n\r\nzz\r\nhi\r\n0\r\n\r\n", Inconc),
        ("Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n", Fail),
        ("Transfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\nhi", Fail),
        ("Content-Len", Fail),
    ] {
        canned("http", format!("HTTP/1.1 200 OK\r\n{rest}"))
            .await
            .ends(verdict, "", "- http: /")
            .await;
    }
    let head = canned("http", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n").await;
    head.passes("- http: { method: HEAD }").await;
}

#[tokio::test]
async fn a_refusal_in_the_middle_of_an_upload_is_the_reply() {
    let socket = listen("127.0.0.1:0", async |mut stream| {
        let _ = stream.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").await;
        std::future::pending::<()>().await;
    });
    let rig = Rig::at(socket.await);
    rig.write("large", vec![0; 8 << 20]);
    rig.passes("- { http: { method: PUT, body_file: large }, expect: { status: 413 } }").await;
}

#[tokio::test]
async fn header_names_are_sent_as_they_were_typed() {
    let seen = Arc::<Mutex<String>>::default();
    let log = seen.clone();
    let socket = listen("127.0.0.1:0", move |mut stream| {
        let log = log.clone();
        async move {
            let mut bytes = Vec::new();
            stream.read_buf(&mut bytes).await.unwrap();
            while !bytes.ends_with(b"{}") && stream.read_buf(&mut bytes).await.unwrap() > 0 {}
            *log.lock().unwrap() = String::from_utf8(bytes).unwrap();
            stream.write_all(b"HTTP/1.1 204 Done\r\n\r\n").await.unwrap();
        }
    });
    let rig = Rig::at(socket.await).set("headers: { x-API-key: k }, auth: { bearer: t }");
    rig.passes("- http: { method: POST, headers: { SOAPAction: a, accept: b }, json: {} }").await;
    let seen = seen.lock().unwrap();
    for line in [
        "SOAPAction: a",
        "accept: b",
        "x-API-key: k",
        "Authorization: Bearer t",
        "Content-Length: 2",
    ] {
        assert!(seen.lines().any(|own| own == line), "{line} in {seen}");
    }
}

#[tokio::test]
async fn a_redirect_is_judged_by_the_host_that_was_sent() {
    let (web, rig) = Web::start().await;
    let test = |to: &str| {
        format!(
            "- http: {{ path: /a, headers: {{ Host: shop.test }}, follow_redirects: true, \
             query: {{ status: 302, header: 'location:http://{to}/b' }} }}"
        )
    };
    rig.passes(&test("shop.test")).await;
    assert_eq!(web.requests(), ["GET /a", "GET /b"]);
    rig.ends(Inconc, "leaves the component", &test("other.test")).await;
}

#[tokio::test]
async fn an_event_stream_whose_head_is_held_back_is_heard_but_shows_no_silence() {
    let cause = Arc::new(tokio::sync::Notify::new());
    let socket = listen("127.0.0.1:0", move |mut stream| {
        let cause = cause.clone();
        async move {
            let mut request = Vec::new();
            stream.read_buf(&mut request).await.unwrap();
            let reply = if request.starts_with(b"GET /events") {
                cause.notified().await;
                "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: late\n\n"
            } else {
                cause.notify_one();
                "HTTP/1.0 204 Done\r\n\r\n"
            };
            let _ = stream.write_all(reply.as_bytes()).await;
        }
    });
    let rig = Rig::at(socket.await);
    rig.passes("- http: /cause\n- { sse: { await: /events }, expect: { body: late } }").await;
    let silent =
        "- alt: [{ sse: { await: /events }, verdict: fail }, { after: 50ms, verdict: pass }]";
    rig.fails("no reply within", silent).await;

    let head = "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: ";
    let endless = canned("http", head.to_owned() + &"x".repeat(9 << 20)).await;
    endless.ends(Inconc, "an event is larger than the limit", "- sse: { await: / }").await;
}

#[tokio::test]
async fn a_token_is_asked_for_without_the_tag_and_again_when_it_has_expired() {
    for (lifetime, least, most) in [(600, 1, 1), (0, 2, usize::MAX)] {
        let ((issuer, _), (web, rig)) = (Web::start().await, Web::start().await);
        let token = format!(r#"{{"access_token":"t0ken","expires_in":{lifetime}}}"#);
        let url = format!("http://{}/?body={token}", issuer.socket);
        let grant = format!("token_url: '{url}', client_id: a, client_secret: b");
        let rig = rig.set(&format!("auth: {{ oauth2: {{ {grant} }} }}"));
        rig.passes("- { http: /, repeat: 2 }").await;
        assert_eq!(web.seen()[1]["headers"]["authorization"], "Bearer t0ken");
        assert!((least..=most).contains(&issuer.seen().len()));
        assert!(!issuer.seen()[0].to_string().contains(TOKEN));
    }
}
