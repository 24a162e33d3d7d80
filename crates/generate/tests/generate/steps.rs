use serde_json::{Value, json};

use super::{steps_of, suite};

fn only_step(variables: &str, keys: &str) -> Value {
    let suite = suite(&format!("variables: {variables}\ntransitions:\n  t: {{ {keys} }}"));
    steps_of(&suite, "it-tour-1").remove(0)
}

#[test]
fn expressions_have_their_usual_values() {
    for (expression, value) in [
        ("1 + 2 * 3 - 4 / 3 - 7 % 4", json!(3)),
        ("-n * (2 - 5)", json!(12)),
        ("not n > 4 and n >= 4 or 1 / 0 == 1", json!(true)),
        ("if n != 4 then 'a' else if t.x < t['y'] then 'b' else null", json!("b")),
        ("min(t, n) + max(t, n) * 10 + sum(t) * 100 + count(t, 9) * 1000", json!(2192)),
        ("text(n) == '4'", json!(true)),
        ("text(t[n - 3])", json!("0")),
        ("state", json!("start")),
    ] {
        let keys = format!(
            "let: {{ v: {expression:?} }}, steps: {{ http: {{ path: /, json: '{{{{ v }}}}' }} }}"
        );
        let table = if expression.contains("n - 3") { "{ 1: 0 }" } else { "{ x: 2, y: 9 }" };
        let step = only_step(&format!("{{ n: 4, t: {table} }}"), &keys);
        assert_eq!(step["http"]["json"], value, "{expression}");
    }
}

#[test]
fn a_request_sees_the_old_values_and_expect_the_new() {
    let step = only_step(
        "{ a: 1, b: 2, t: { x: 1 } }",
        "set: { a: b, b: a }, steps: { http: '/{{ a }}/{{ b }}', \
         expect: { json: { $.a: '{{ a }}', $.b: ['{{ b }}'], $.t: '{{ t }}' } } }",
    );
    assert_eq!(step["http"], "/1/2");
    assert_eq!(
        step["expect"]["json"],
        json!({ "$.a": 2, "$.b": [1], "$.t": { "equals": { "x": 1 } } })
    );
}

#[test]
fn a_value_stays_data_wherever_it_is_put() {
    let step = only_step(
        r#"{ v: "a/.. \"b\"\u2028", own: 'u-{{ test.token }}', braces: '{{ "{{" }} x }}' }"#,
        "steps: { http: { path: '/{{ v }}/{{ own }}', json: { '{{ v }}': '{{ braces }}' } }, \
         expect: { body: { regex: '^{{ v }}' }, json: { '$[?@.id=={{ v }}]': '{{ v }}' } } }",
    );
    let (text, quoted) = ("a/.. \"b\"\u{2028}", "\"a/.. \\\"b\\\"\u{2028}\"");
    assert_eq!(step["http"]["path"], format!("/{{{{ {quoted} }}}}/u-{{{{ test.token }}}}"));
    assert_eq!(step["http"]["json"], json!({ text: "{{ \"{{\" }} x }}" }));
    assert_eq!(step["expect"]["body"]["regex"], format!("^{{{{ {quoted} }}}}"));
    assert_eq!(step["expect"]["json"], json!({ format!("$[?@.id=={quoted}]"): text }));
}

#[test]
fn an_unused_capture_becomes_a_check_unless_it_masks_a_secret() {
    let step = only_step(
        "{}",
        "steps: { http: /, capture: { a: $.a, b: { header: etag, regex: '(x)' }, c: body, \
         d: { json: $.d, secret: true } } }",
    );
    let checks =
        json!({ "json": { "$.a": { "exists": true } }, "headers": { "etag": { "regex": "(x)" } } });
    assert_eq!(step["expect"], checks);
    assert_eq!(step["capture"], json!({ "d": { "json": "$.d", "secret": true } }));
}

#[test]
fn captures_pass_between_the_steps_and_branches_of_a_transition() {
    let suite = suite(
        "
variables: { id: null }
transitions:
  make:
    steps:
      - http: { method: POST, path: / }
        alt:
          - { expect: { status: 200 }, capture: { id: $.id, spare: $.spare } }
          - { expect: { status: 201 }, capture: { id: $.new }, then: { http: '/new/{{ id }}' } }
      - { http: '/{{ id }}', eventually: 5s }
purposes:
  twice: [{ after: make }, { next: make }]",
    );
    let steps = steps_of(&suite, "it-twice");
    assert_eq!([&steps[1]["http"], &steps[3]["http"]], ["/{{ id }}", "/{{ id-2 }}"]);
    assert_eq!(steps[2]["alt"][1]["then"][0]["http"]["path"], "/new/{{ id-2 }}");
    assert_eq!(suite.tests[0].test.timeout.as_secs(), 40);
}
