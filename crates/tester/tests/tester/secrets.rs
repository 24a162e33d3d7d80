use insitu_model::Verdict::Error;

use crate::servers::*;

const SECRET: &str = "s3cr3t/w+rd \"é\"";

#[tokio::test]
async fn a_secret_is_sent_and_never_shown() {
    let (web, rig) = Web::start().await;
    let rig = rig.with("WORD", SECRET);
    let echoed = "
        - http:
            method: POST
            path: '/{{ secret.WORD }}'
            form: { word: '{{ secret.WORD }}' }
            headers: { word: '{{ secret.WORD }}' }
            auth: { basic: { user: u, password: '{{ secret.WORD }}' } }
          expect: { body: '{{ secret.WORD }}', json: { $.headers.authorization: { regex: '{{ secret.WORD }}' } } }";
    let printed = r#"
        - exec:
            command: [sh, -c, 'echo "$0"; echo "$0" | base64; printf "\033[1m%s" "$0" >&2; exit 1', '{{ secret.WORD }}']"#;
    for test in [echoed, printed] {
        let shown = format!("{:?} {:?}", rig.fails("", test).await, rig.progress);
        for part in ["s3cr3t", "czNjcjN0", "MzY3IzdC93", "zM2NyM3Qv"] {
            assert!(!shown.contains(part), "{shown}");
        }
        assert!(shown.contains("***"), "{shown}");
    }
    assert_eq!(web.seen()[0]["headers"]["word"], SECRET);
}

#[tokio::test]
async fn a_secret_is_masked_in_a_page_of_another_charset() {
    let page = "s3cr3t-ü is ungültig";
    let latin: Vec<u8> = page.chars().map(|letter| letter as u8).collect();
    let wide: Vec<u8> = page.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (charset, body) in [("ISO-8859-1", latin), ("UTF-16LE", wide)] {
        let head = format!("HTTP/1.0 500 No\r\ncontent-type: text/html; charset={charset}\r\n\r\n");
        let rig = canned("http", [head.into_bytes(), body].concat()).await.with("KEY", "s3cr3t-ü");
        let test = "- { http: '/?key={{ secret.KEY }}', expect: { json: { $.a: 1 } } }";
        let shown = format!("{:?}", rig.fails("got 500", test).await);
        assert!(shown.contains("*** is ungültig") && !shown.contains("s3cr3t"), "{shown}");
    }
}

#[tokio::test]
async fn a_secret_across_the_cut_of_a_long_body_is_masked() {
    let secret = "Q".repeat(40);
    let body = format!("{}{secret}{}", "x".repeat(1980), "x".repeat(9000));
    let rig = canned("http", format!("HTTP/1.0 500 No\r\n\r\n{body}")).await.with("KEY", &secret);
    let outcome = rig.fails("got 500", "- http: '/?key={{ secret.KEY }}'").await;
    assert!(!format!("{outcome:?}").contains('Q'));
}

#[tokio::test]
async fn a_secret_comes_from_a_variable_or_a_file_before_any_step() {
    let (web, rig) = Web::start().await;
    let test = |name| format!("- http: {{ method: POST }}\n- http: '/{{{{ secret.{name} }}}}'");
    rig.write("key", "from-file\n");
    let file = rig.path().join("key");
    let rig = rig.with("KEY_FILE", file.to_str().unwrap()).with("INSITU_TOKEN", "the agent's");
    rig.ends(Error, "set OTHER or OTHER_FILE", &test("OTHER")).await;
    rig.ends(Error, "insitu's own", &test("INSITU_TOKEN")).await;
    assert!(web.seen().is_empty());
    rig.passes(&test("KEY")).await;
    assert_eq!(web.requests()[1], "GET /from-file");
}

#[tokio::test]
async fn a_captured_secret_is_masked_in_every_part() {
    let rig =
        canned("http", "HTTP/1.0 200 OK\r\nset-cookie: id=c00kie\r\n\r\n{\"token\":\"t0k3n\"}")
            .await;
    let test = "
        parallel:
          other: { steps: [{ receive: token }, { http: '/{{ token }}', expect: { status: 201 } }] }
        steps:
          - { http: /, capture: { token: { json: $.token, secret: true } } }
          - send: { token: '{{ token }}' }
          - { http: /, expect: { status: 201 } }";
    let outcome = rig.fails("expected 201", test).await;
    let shown = format!("{outcome:?}");
    assert!(
        outcome.failures.len() == 2 && !shown.contains("t0k3n") && !shown.contains("c00kie"),
        "{shown}"
    );
}

#[tokio::test]
async fn a_part_masks_the_secrets_of_the_others() {
    let rig = canned("http", "HTTP/1.0 200 OK\r\n\r\nlast key: hunter2").await;
    let test = "
        parallel:
          other: { steps: [{ http: /, expect: { body: none } }] }
        steps:
          - http: '/{{ secret.KEY }}'";
    let outcome = rig.with("KEY", "hunter2").fails("last key: ***", test).await;
    assert!(!format!("{outcome:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_reply_is_withheld_if_its_secret_was_not_captured() {
    let rig = canned("http", "HTTP/1.0 200 OK\r\nkey: t0k3n\r\n\r\n{\"jwt\":\"t0k3n\"}").await;
    let capture = "capture: { token: { json: $.token, secret: true } }";
    for (why, keys) in [
        ("capture token: expected one value, got nothing", capture.into()),
        ("capture token", "capture: { token: { regex: 'token=(.*)', secret: true } }".into()),
        ("got 200", format!("expect: {{ status: 201, body: ok }}, {capture}")),
        ("branch 1", format!("alt: [{{ expect: {{ status: 200 }}, {capture} }}]")),
    ] {
        let shown = format!("{:?}", rig.fails(why, &format!("- {{ http: /, {keys} }}")).await);
        assert!(shown.contains("withheld") && !shown.contains("t0k3n"), "{shown}");
    }
}

#[tokio::test]
async fn a_secret_escaped_for_json_and_then_html_is_masked() {
    let rig = canned("http", "HTTP/1.0 200 OK\r\n\r\n<p>open\\&quot;sesame</p>").await;
    let test = "- { http: { method: POST, json: '{{ secret.KEY }}' }, expect: { body: ok } }";
    rig.with("KEY", "open\"sesame").fails("<p>***</p>", test).await;
}
