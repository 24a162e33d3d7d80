use insitu_model::Verdict::{self, Inconc};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{rig::*, servers::*};

async fn echo() -> Rig {
    let socket = listen("127.0.0.1:0", async |mut stream| {
        let (mut from, mut to) = stream.split();
        let _ = tokio::io::copy(&mut from, &mut to).await;
    });
    Rig::at(format!("tcp://{}", socket.await))
}

#[tokio::test]
async fn a_reply_ends_where_the_step_says_and_the_rest_is_kept() {
    let test = "
        - { tcp: { send: 'one;two;3', until: ';' }, expect: { body: one; } }
        - { tcp: { bytes: 4 }, expect: { body: two; } }
        - { tcp: { send: 00 ff, bytes: 3, hex: true }, expect: { body: 3300ff } }
        - { tcp: no end, expect: { body: no end } }";
    echo().await.passes(test).await;
}

#[tokio::test]
async fn a_cut_or_endless_reply_never_passes() {
    let test = "- { tcp: { send: a, until: END }, expect: { body: { contains: OK } } }";
    let outcome = canned("tcp", "OK").await.fails("closed before the reply's end", test).await;
    assert!(outcome.failures[0].transcript.contains("< OK"));
    canned("tcp", vec![b'x'; 9 << 20]).await.ends(Inconc, "8 MiB", test).await;
    let late = listen("127.0.0.1:0", async |mut stream| {
        let _ = stream.read(&mut [0; 9]).await;
        stream.write_all(b"OK\n").await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        stream.write_all(b"ERR\n").await.unwrap();
    });
    let test = "- { tcp: a, expect: { body: { not: { contains: ERR } } } }";
    Rig::at(format!("tcp://{}", late.await)).fails("ERR", test).await;
}

#[tokio::test]
async fn connecting_is_a_check_and_sending_alone_is_none() {
    let rig = echo().await;
    assert!(!rig.passes("- tcp: {}").await.wrote);
    rig.ends(Verdict::None, "no step checked anything", r#"- tcp: "a\n""#).await;
    let port = Port::reserve();
    Rig::at(format!("tcp://127.0.0.1:{}", port.number)).fails("cannot connect", "- tcp: {}").await;
}

#[tokio::test]
async fn a_value_cannot_start_a_line_of_its_own() {
    let rig = echo().await.with("KEY", "k\r\nFLUSHALL");
    assert!(
        !rig.fails("cannot be put into a line", r#"- tcp: "GET {{ env.KEY }}\r\n""#).await.wrote
    );
}
