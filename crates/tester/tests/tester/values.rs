//! XPath, schemas, times, lengths, base64, lists and generated values.

use insitu_model::Verdict::Error;

use crate::{rig::*, servers::*};

async fn serving(body: &str) -> Rig {
    canned("http", format!("HTTP/1.0 200 OK\r\n\r\n{body}")).await
}

const XML: &str = r#"<?xml version="1.0"?>
<s:Envelope xmlns:s="urn:soap"><s:Body><orders xmlns="urn:shop">
  <order id="7"><note>it's "new"</note></order><order id="8"><note><![CDATA[a<b]]></note></order>
</orders></s:Body></s:Envelope>"#;

#[tokio::test]
async fn xpath_finds_names_in_a_default_namespace_and_takes_values_as_text() {
    let rig = serving(XML).await;
    let test = "
        - http: /
          expect:
            xpath:
              /s:Envelope/s:Body/orders/order/@id: [7, 8]
              count(//order): 2
              //order[@id=8]/note: a<b
              //order: { count: 2 }
              //fault: { exists: false }
          capture: { note: { xpath: '//order[1]/note' } }
        - { http: /, expect: { xpath: { '//order[note={{ note }}]/@id': 7 } } }";
    rig.passes(test).await;
    let expect = |xpath: &str| format!("- {{ http: /, expect: {{ xpath: {{ {xpath} }} }} }}");
    rig.fails("got 2 values", &expect("//order: { exists: false }")).await;
    rig.fails("got nothing", &expect("//gone: { not: a }")).await;
    serving("{}").await.fails("expected XML", &expect("//fault: { exists: false }")).await;
    assert!(rig.load(&expect("'//order[': a")).unwrap_err().to_string().contains("not XPath"));
}

#[tokio::test]
async fn a_schema_says_what_is_wrong_and_reads_no_other_file() {
    let rig = serving(r#"{"id": 7, "items": [{"mail": "nobody"}]}"#).await;
    let expect = |json: &str| format!("- {{ http: /, expect: {{ json: {{ {json} }} }} }}");
    rig.passes(&expect("$: { schema: { required: [id], properties: { id: { type: integer } } } }"))
        .await;
    rig.write(
        "api.yaml",
        "components: { schemas: {
           Order: { properties: { items: { items: { $ref: '#/components/schemas/Item' } } } },
           Item: { properties: { mail: { format: email } } },
           Id: { minimum: 1 } } }",
    );
    let order = expect("$: { schema: 'api.yaml#/components/schemas/Order' }");
    rig.fails("at '/items/0/mail'", &order).await;
    assert_eq!(rig.load(&order).unwrap().files(), ["api.yaml"]);
    rig.passes(&expect("$.id: { schema: 'api.yaml#/components/schemas/Id' }")).await;
    rig.fails("got nothing", &expect("$.gone: { schema: 'api.yaml#/components/schemas/Id' }"))
        .await;
    rig.ends(Error, "cannot use the schema", &expect("$: { schema: 'api.yaml#/gone' }")).await;
    rig.ends(Error, "cannot use the schema", &expect("$: { schema: { type: text } }")).await;
    for idle in ["api.yaml", "{ requried: [id] }"] {
        rig.ends(Error, "no keyword that checks", &expect(&format!("$: {{ schema: {idle} }}")))
            .await;
    }
    rig.write("any.json", "{}");
    let other = format!("$: {{ schema: {{ $ref: 'file://{}/any.json' }} }}", rig.path().display());
    rig.ends(Error, "cannot use the schema", &expect(&other)).await;
}

#[tokio::test]
async fn times_lengths_and_base64() {
    let rig = serving(
        r#"{"iso": "2020-01-01T12:00:00+02:00", "day": "2020-01-01", "http": "Wed, 01 Jan 2020 10:00:00 GMT",
            "s": 1577872800, "ms": 1577872800000, "word": "größe", "coded": "Z3LDtsOfZT8-"}"#,
    )
    .await;
    let expect = |json: &str| format!("- {{ http: /, expect: {{ json: {{ {json} }} }} }}");
    for key in ["iso", "http", "s", "ms"] {
        let near = "{ after: 2020-01-01T09:59:59Z, before: '2020-01-01 10:00:01' }";
        rig.passes(&expect(&format!("$.{key}: {near}"))).await;
        rig.fails("a time after", &expect(&format!("$.{key}: {{ after: 2020-01-01T10:00:00Z }}")))
            .await;
    }
    rig.passes(&expect(
        "$.day: { before: '{{ now-30d }}' }, $.word: { length: 5 }, $.coded: { base64: 'größe?>' }",
    ))
    .await;
    for breaks in [
        "$.word: { not: { after: 2020-01-01 } }",
        "$.word: { length: { min: 6 } }",
        "$.s: { not: { length: 1 } }",
        "$.word: { not: { base64: a } }",
        "$.coded: { base64: { contains: klein } }",
    ] {
        rig.fails("json $.", &expect(breaks)).await;
    }
    assert!(rig.load(&expect("$.iso: { after: yesterday }")).is_err());
}

#[tokio::test]
async fn lists_and_decoded_text_are_captured_and_values_are_generated() {
    let (web, rig) = Web::start().await;
    let test = r#"
        parameters: [{ row: 1 }, { row: 2 }]
        steps:
          - http: { path: /, query: { body: '{"items": [{"id": 1}, {"id": 2}], "coded": "aGk="}' } }
            capture:
              ids: { json: '$.items[*].id', all: true }
              none: { json: '$.items[?@.id>2]', all: true }
              digits: { regex: '\d', all: true }
              word: { json: $.coded, decode: base64 }
          - http:
              method: POST
              json:
                kept: ['{{ ids }}', '{{ none }}', '{{ digits }}', '{{ word }}']
                uuids: ['{{ uuid }}', '{{ uuid.a }}', '{{ uuid.b }}']
                times: ['{{ now+1h }}', '{{ now.unix+1h }}', '{{ now.unix_ms+1h }}', '{{ now.http+1h }}']
                day: '{{ now.date }}'
            repeat: 2
            expect:
              json:
                $.json.kept: [[1, 2], [], ['1', '2'], hi]
                $.json.uuids: ['{{ uuid }}', '{{ uuid.a }}', '{{ uuid.b }}']
                $.json.uuids[*]: { schema: { format: uuid } }
                $.json.times[*]: { after: '{{ now+30m }}', before: '{{ now+61m }}' }
                $.json.day: { regex: '^\d{4}-\d\d-\d\d$' }"#;
    rig.passes(test).await;
    let posts = web.seen().into_iter().filter_map(|seen| seen["json"]["uuids"].as_array().cloned());
    let all: std::collections::HashSet<_> = posts.flatten().collect();
    // Four new ones, and two named ones in each row.
    assert_eq!(all.len(), 8);
}

#[tokio::test]
async fn a_program_gets_the_host_and_the_port_unless_the_test_has_its_own() {
    let (_, rig) = Web::start().await;
    let script =
        r#"[sh, -c, 'test "$0:$1" = "$INSITU_HOST:$INSITU_PORT"', '{{ host }}', '{{ port }}']"#;
    rig.passes(&format!("- exec: {{ command: {script} }}")).await;
    let own = "parameters: [{ port: 7 }]\nsteps: [{ exec: { command: [printf, '{{ port }}'] }, expect: { stdout: 7 } }]";
    rig.passes(own).await;
}
