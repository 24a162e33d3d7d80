use insitu_model::Verdict;

use crate::servers::*;

const DOCUMENT: &str = r#"{
    "big": 9007199254740993, "one": 1.0, "tenth": 0.1, "name": "alarm-7", "nothing": null, "a-b": {"c d": true},
    "none": [], "tags": ["ab", "cd"], "digits": "12",
    "items": [{"id": 1, "state": "new", "to": [1, 2]}, {"id": 2, "state": "done", "to": [1]}]
}"#;

const HOLD: &str = r#"
    $.big: 9007199254740993
    $.big: { above: 9007199254740992 }
    $.one: 1
    $.tenth: { equals: 0.1, above: 0, below: 1, type: number }
    $.name: { contains: larm, regex: '^alarm-\d$', not: alarm }
    $.nothing: null
    $.nothing: { exists: true, type: null }
    $.a-b['c d']: true
    $.digits: { min: 12, max: 12 }
    $.missing: { exists: false, count: 0 }
    $.name: { count: 1, not: null }
    $.itmes[*].id: { count: 0 }
    $.none[*]: []
    $.none: { not: { contains: a } }
    $.items[*].state: { not: { contains: error } }
    $.items[*].id: { not: [2, 1] }
    $.items[0]: { not: { subset: { id: 2 } } }
    $.items: { not: { subset: [{ id: 99 }] } }
    $.items: { not: { contains: { id: 99 } } }
    $.none: { count: 0, exists: true, type: array }
    $.tags: [ab, cd]
    $.tags: { count: { min: 2 }, contains: cd, not: { contains: a } }
    $.items[-1].id: 2
    $.items[*].id: [1, 2]
    $.items[*].id: { count: 2, min: 1, type: integer, contains: 2, not: 3 }
    $.items[*].state: { any_of: [new, done] }
    $.items[?@.id==1].state: new
    $.items[?@.id==1].to: { count: 1 }
    $.items[?@.id==9]: { count: 0 }
    $.items[?length(@.to)==1].id: 2
    $.items: { contains: { state: done } }
    $.items: { subset: [{ to: [1] }, { to: [2] }] }
    $: { subset: { tags: [cd], a-b: {} } }
    $.a-b: { equals: { c d: true } }
    $.name: { all_of: [{ contains: a }, { contains: '7' }] }"#;

const BREAK: &str = r#"
    $.big: 9007199254740992
    $.big: 9007199254740992.0
    $.big: { max: 9007199254740992 }
    $.digits: 12
    $.one: '1'
    $.one: true
    $.missing: null
    $.missing: { not: 5 }
    $.missing: { not: { contains: x } }
    $.missing: { max: 5 }
    $.nothing: { exists: false }
    $.nothing: { count: { min: 1 } }
    $.nothing: { not: '' }
    $.itmes[*].state: { not: { contains: error } }
    $.itmes[*].id: { not: [1, 2] }
    $.items[*].id: { not: ['1', '2'] }
    $.items[*].id: { not: { contains: '1' } }
    $.items[0].to: { not: { contains: '1' } }
    $.items[0]: { not: { subset: { id: '1' } } }
    $.digits: { not: 12 }
    $.name: { not: { subset: { a: 1 } } }
    $.items[0]: { not: { subset: { typo: x } } }
    $.items[0]: { not: { subset: { id: 2, typo: x } } }
    $.items: { not: { subset: [{ typo: x }] } }
    $.items: { not: { contains: { typo: x } } }
    $.items[*]: { not: { contains: { typo: x } } }
    $.name: { not: { min: 3 } }
    $.one: { not: { regex: x } }
    $.tags: [cd, ab]
    $.tags: { contains: a }
    $.tags: { subset: [ab, ab] }
    $.items[*].id: 1
    $.items[*].id: { not: 1 }
    $.items[*].id: { any_of: [{ count: 1 }, 7] }
    $.items[*].state: { not: { contains: don } }
    $.items[?@.id==9].id: { min: 0 }
    $.items: { subset: [{ to: [2] }, { id: 1 }] }
    $.items[0]: { equals: { id: 1 } }
    $.tenth: { type: integer }"#;

#[tokio::test]
async fn json_matchers_hold_and_break_where_they_should() {
    let rig = canned("http", format!("HTTP/1.0 200 OK\r\n\r\n{DOCUMENT}")).await;
    for (lines, verdict) in [(HOLD, Verdict::Pass), (BREAK, Verdict::Fail)] {
        for line in lines.lines().skip(1) {
            rig.ends(verdict, "", &format!("- http: /\n  expect:\n    json:\n  {line}")).await;
        }
    }
}

#[tokio::test]
async fn both_values_of_a_header_can_be_asserted() {
    let rig =
        canned("http", "HTTP/1.0 200 OK\r\nVia: a\r\nvia: b, c\r\nVersion: 1.10\r\n\r\nno").await;
    let test = |expect| format!("- {{ http: /, expect: {expect} }}");
    rig.passes(&test(
        "{ headers: { VIA: [a, 'b, c'], version: 1.10, gone: { exists: false } }, body: no }",
    ))
    .await;
    rig.passes(&test("{ headers: { via: { count: 2, contains: [a, c] }, version: { min: 1 } } }"))
        .await;
    rig.fails(r#"expected "a", got 2 values: ["a","b, c"]"#, &test("{ headers: { via: a } }"))
        .await;
    rig.fails(r#"expected "1.1", got "1.10""#, &test("{ headers: { version: 1.1 } }")).await;
    rig.fails(r#"expected not "x", got nothing"#, &test("{ headers: { gone: { not: x } } }")).await;
    rig.fails("got nothing", &test("{ headers: { gone: { not: [a, b] } } }")).await;
    rig.fails("expected JSON", &test("{ json: { $.gone: { exists: false } } }")).await;
}

#[tokio::test]
async fn captures_come_from_json_headers_and_patterns() {
    let reply = format!("HTTP/1.0 200 OK\r\nLocation: /help/42\r\nPattern: a.\r\n\r\n{DOCUMENT}");
    let rig = canned("http", reply).await;
    let capture = r"
        - http: /
          capture:
            id: $.items[1].id
            state: $.items[?@.id==1].state
            number: { header: location, regex: '/(\d+)' }
            dot: { header: pattern }
        - http: /
          expect:";
    let test = |expect| format!("{capture} {expect}");
    rig.passes(&test("{ json: { '$.items[?@.state=={{ state }}].id': { below: '{{ id }}' } } }"))
        .await;
    rig.passes(&test("{ headers: { location: '/help/{{ number }}' } }")).await;
    rig.fails(r"matching /a\./", &test("{ json: { $.name: { regex: '{{ dot }}' } } }")).await;
    rig.fails(
        "capture x: expected one value, got nothing",
        "- { http: /, capture: { x: $.gone } }",
    )
    .await;
    rig.fails("capture x: expected one value", "- { http: /, capture: { x: '$.tags[*]' } }").await;
}

#[tokio::test]
async fn a_failure_is_plain_text_of_bounded_length() {
    let body = format!("\x1b[31mred\x1b[0m \x07<&>]]>{}", "é".repeat(100_000));
    let rig = canned("http", format!("HTTP/1.0 200 OK\r\n\r\n{body}")).await;
    let outcome = rig.fails("body: expected", "- { http: /, expect: { body: green } }").await;
    assert!(outcome.failures[0].transcript.contains("< red <&>]]>é"), "{outcome:#?}");
    assert!(serde_json::to_string(&outcome).unwrap().len() < 8000);
}
