//! What the loader refuses, and what it tells the planner.

use std::path::Path;

use crate::rig::*;

/// A step, and part of the message about it.
const REFUSED: &str = r#"
    {} => does nothing
    { http: /, tcp: a } => one action
    { http: 'http://other/' } => names a host
    { http: //other/x } => names a host
    { http: /a/%2E./b } => `..` segment
    { http: POST /a } => method: POST
    { http: { method: CONNECT } } => cannot send
    { http: { json: 1, body: a } } => one body
    { http: { headers: { Content-Length: 1 } } } => sets this header itself
    { http: { headers: { host: '{{ test.token }}' } } } => another component
    { http: '/{{ id }}' } => gives `id` a value
    { http: /, at: other } => no component is named `other`
    { http: /, expect: { statu: 200 } } => did you mean `status`
    { http: /, expect: { status: ok } } => not an HTTP status
    { http: /, expect: { status: { not: 4o1 } } } => not an HTTP status
    { http: /, expect: { status: { not: { any_of: [500, UNAUTHORIZED] } } } } => not an HTTP status
    { grpc: health, expect: { status: { not: UNAUTHORIZED } } } => not a gRPC status
    { exec: { command: a }, expect: { exit_code: { not: O } } } => not an exit code
    { http: /, expect: { status: } } => has no value
    { http: /, expect: { body: } } => has no value
    { http: /, expect: { json: } } => has no value
    { http: /, expect: { json: { $.a: { min: 1, max: } } } } => has no value
    { http: /, expect: { body: { contains: "" } } } => checks nothing
    { exec: { command: pytest -q } } => [pytest, -q, smoke/]
    { http: /, expect: { stdout: a } } => no meaning
    { http: /, expect: { body: {} } } => checks nothing
    { http: /, expect: { body: { contain: a } } } => did you mean `contains`
    { http: /, expect: { body: { regex: '(' } } } => unclosed group
    { http: /, expect: { json: { id: 1 } } } => not a JSONPath
    { http: /, expect: { json: { '$[?((((((((@))))))))]': 1 } } } => nested
    { http: /, expect: { json: { $.a: { min: few } } } } => compare numbers
    { http: { method: POST }, eventually: 1s } => repeat a write
    { http: /, latency: { p95: 1s } } => add `repeat
    { http: /, verdict: pass } => belongs to a branch
    { tcp: a, expect: { status: 200 } } => no meaning
    { mqtt: { publish: a }, expect: { body: a } } => no meaning
    { mqtt: { await: $share/g/a } } => away from business
    { http: { path: /a, link: b } } => keep `path` or `link`
    { http: { multipart: { a: { text: b, file: c } } } } => one content
    { http: { multipart: { a: { file: ../c } } } } => outside the test's folder
    { http: /, expect: { json: { $: { schema: ../a.json } } } } => outside the test's folder
    { http: /, expect: { json: { $: { schema: {} } } } } => checks nothing
    { http: /, expect: { body: { schema: { type: string } } } } => a schema is for JSON
    { http: '/{{ now+1x }}' } => gives `now+1x` a value
    { exec: { command: a }, expect: { certificate_days: 1 } } => no meaning
    { sql: select 1 } => needs postgres://
    { sql: "select '{{ test.token }}'" } => would become SQL
    { nats: { publish: a.* } } => remove the wildcard
    { nats: { await: a, body: b } } => sends no message
    { amqp: { await: a } } => name the `exchange`
    { amqp: { take: a }, read_only: true } => only on a copy
    { websocket: { send: /a } } => no message to send
    { websocket: { await: //other/a } } => names a host
    { sse: { open: /a, await: /a } } => does one thing
    { grpc: Range } => not a gRPC method
    { exec: { command: [] } } => names no program
    { exec: { command: a, files: ../b } } => outside the test's folder
    { alt: [{ http: { method: POST } }] } => only read or listen
    { alt: [{ http: / }, { after: 1s }] } => add `verdict:`
    { alt: [{ after: 1s, verdict: pass }] } => timers alone
    { receive: x } => no other part sends
    { wait: 1s } => no step talks to a component"#;

#[test]
fn a_step_that_could_mislead_is_refused_at_its_line() {
    let rig = Rig::at("127.0.0.1:1");
    for (step, message) in REFUSED.lines().filter_map(|line| line.trim().split_once(" => ")) {
        let error = rig.load(&format!("- {step}")).expect_err(step);
        assert!(error.to_string().contains(message), "{step}\n{error}");
        assert!(matches!(error.diagnostics[0].position.unwrap().line, 6 | 7), "{error}");
    }
}

#[test]
fn a_component_has_no_setting_that_could_mislead() {
    for (settings, message) in [
        ("headers: { X-HTTP-Method-Override: DELETE }", "any request could write"),
        ("auth: { bearer: '{{ token }}' }", "no variable `token`"),
        ("auth: { oauth2: { token_url: id, client_id: a, client_secret: b } }", "not an HTTP URL"),
        ("tls: { ca: gone.pem }", "cannot read gone.pem"),
    ] {
        let error = Rig::at("127.0.0.1:1").set(settings).load("- http: /").unwrap_err();
        assert!(error.to_string().contains(message), "{settings}\n{error}");
    }
    let store = Rig::at("postgres://127.0.0.1:1/a");
    let cleaned = "steps: [sql: delete from t]
cleanup: [sql: { query: delete from t where a = $1, params: '{{ test.token }}' }]";
    assert!(store.load(cleaned).unwrap_err().to_string().contains("only on a copy"));
    assert!(!store.load("- sql: select 1").unwrap().writes());
}

#[test]
fn a_program_may_have_a_space_in_its_path() {
    for command in ["['my suite/run']", "'{{ scratch }}/run'", "true", "[sleep, 1.10]"] {
        Rig::at("127.0.0.1:1").load(&format!("- exec: {{ command: {command} }}")).unwrap();
    }
}

#[test]
fn a_test_that_may_write_has_no_retries() {
    let rig = Rig::at("127.0.0.1:1");
    let error =
        rig.load("retries: 1\nsteps: [{ http: / }]\nfinally: [{ http: { method: DELETE } }]");
    assert!(error.unwrap_err().to_string().contains("never repeated"));
    rig.load("retries: 1\nsteps: [{ http: { method: POST }, read_only: true }]").unwrap();
}

#[test]
fn a_table_does_not_guess_whether_a_version_is_a_number() {
    let rig = Rig::at("127.0.0.1:1");
    let test = |cell| format!("parameters: [{{ v: {cell} }}]\nsteps: [{{ http: '/{{{{ v }}}}' }}]");
    assert!(rig.load(&test("1.10")).unwrap_err().to_string().contains(r#"write 1.1 or "1.10""#));
    assert!(["1.5", "2.0", "'1.10'", "007"].into_iter().all(|cell| rig.load(&test(cell)).is_ok()));
}

#[test]
fn the_planner_learns_of_every_write() {
    let rig = Rig::at("127.0.0.1:1");
    for (step, writes, tagged) in [
        ("{ http: { method: head } }", false, true),
        ("{ http: { headers: { X-HTTP-Method-Override: DELETE } } }", true, true),
        ("{ grpc: health }", false, true),
        ("{ grpc: a.B/C }", true, true),
        ("{ tcp: {} }", false, true),
        ("{ tcp: PING }", true, false),
        ("{ tcp: PING, read_only: true }", false, true),
        ("{ mqtt: { await: a } }", false, true),
        ("{ mqtt: { publish: a } }", true, true),
        ("{ mqtt: { publish: a, retain: true } }", true, false),
        ("{ exec: { command: a } }", true, true),
    ] {
        for test in [
            format!("- {step}"),
            format!("steps: [{{ http: / }}]\nfinally: [{step}]"),
            format!("parallel: {{ p: {{ steps: [{{ alt: [{{ http: /, then: [{step}] }}] }}] }} }}"),
        ] {
            let loaded = rig.load(&test).unwrap();
            let entry = &loaded.entries()[0];
            assert_eq!(
                (loaded.writes(), entry.writes, entry.tagged),
                (writes, writes, tagged),
                "{test}"
            );
        }
    }
}

#[test]
fn files_travel_but_a_key_does_not() {
    let test = "
        tls: { ca: ca.pem, cert: /etc/node.pem, key: client.key }
        steps:
          - exec: { command: a, files: suite }
          - grpc: { method: a.B/C, proto: [a.proto, suite] }";
    let test = Rig::at("127.0.0.1:1").load(test).unwrap();
    assert_eq!(test.files(), ["ca.pem", "suite", "a.proto"].map(Path::new));
}
