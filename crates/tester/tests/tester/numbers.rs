use crate::servers::*;

const DOCUMENT: &str = r#"{"id":123456789012345678901,"sum":1000.000000000000000009,"price":10.50,"rows":[{"id":9007199254740992},{"id":9007199254740993},{"id":123456789012345678901},{"id":123456789012345678902}]}"#;

#[tokio::test]
async fn long_numbers_are_compared_exactly() {
    let rig = canned("http", format!("HTTP/1.0 200 OK\r\n\r\n{DOCUMENT}")).await;
    let test = |json: &str| format!("- {{ http: /, expect: {{ json: {{ {json} }} }} }}");
    for holds in [
        "$.id: 123456789012345678901",
        "$.id: { type: integer, above: 123456789012345678900, not: 123456789012345678902 }",
        "$.sum: { type: number, above: 1000, not: { type: integer } }",
        "$.price: 10.5",
        "$.price: 1.050e1",
        "'$.rows[?@.id==9007199254740993]': { count: 1 }",
        "'$.rows[?@.id>123456789012345678901].id': [123456789012345678902]",
        "'$.rows[?@.id==$.id]': { count: 1 }",
        "'$.rows[?@.id>5]': { count: 4 }",
    ] {
        rig.passes(&test(holds)).await;
    }
    rig.fails("expected 1000, got 1000.000000000000000009", &test("$.sum: 1000")).await;
    for breaks in [
        "$.id: 123456789012345678902",
        "$.id: '123456789012345678901'",
        "$.id: { not: '1' }",
        "$.id: { contains: '123' }",
        "$.id: { type: string }",
    ] {
        rig.fails("json $.id", &test(breaks)).await;
    }
}

#[tokio::test]
async fn numbers_are_sent_as_they_were_typed_or_captured() {
    let (web, rig) = Web::start().await;
    let test = format!(
        "
        parameters: [{{ row: 99999999999999999999 }}]
        steps:
          - http: {{ path: /, query: {{ body: '{DOCUMENT}' }} }}
            capture: {{ id: $.id, price: $.price, last: '$.rows[3]' }}
          - http:
              method: POST
              path: '/{{{{ id }}}}/{{{{ price }}}}'
              json: ['{{{{ id }}}}', '{{{{ price }}}}', '{{{{ last }}}}', '{{{{ row }}}}', 1.10, 1e3, 0.12345678901234567890123, 7]"
    );
    rig.passes(&test).await;
    let sent = web.seen().pop().unwrap();
    assert_eq!(sent["uri"], "/123456789012345678901/10.50");
    assert_eq!(
        sent["body"],
        r#"[123456789012345678901,10.50,{"id":123456789012345678902},99999999999999999999,1.10,1e3,0.12345678901234567890123,7]"#
    );
}

#[tokio::test]
async fn a_schema_compares_and_divides_exactly() {
    let document = DOCUMENT.replace("10.50", "19.99");
    let rig = canned("http", format!("HTTP/1.0 200 OK\r\n\r\n{document}")).await;
    let test = |path: &str, schema: &str| {
        format!("- {{ http: /, expect: {{ json: {{ '{path}': {{ schema: {schema} }} }} }} }}")
    };
    rig.write("id.json", r#"{"const":123456789012345678902}"#);
    rig.write("id.yaml", "enum: [7, 123456789012345678901]");
    for (path, holds) in [
        ("$.id", "id.yaml"),
        ("$.id", "{ type: integer, exclusiveMinimum: 123456789012345678900, multipleOf: 11 }"),
        ("$.sum", "{ exclusiveMinimum: 1000, not: { type: integer } }"),
        ("$.price", "{ multipleOf: 0.01, minimum: 19.990, not: { multipleOf: 0.02 } }"),
        ("$.rows", "{ uniqueItems: true, minItems: 4 }"),
        ("$.rows[*].id", "{ minimum: 9007199254740992 }"),
        ("$", "{ properties: { enum: { maxLength: 1 }, price: { const: 19.99 } } }"),
    ] {
        rig.passes(&test(path, holds)).await;
    }
    for (path, breaks, words) in [
        ("$.id", "id.json", "must be 123456789012345678902"),
        ("$.id", "{ multipleOf: 2 }", "a multiple of 2, but got 123456789012345678901"),
        ("$.sum", "{ type: integer }", "want integer"),
        ("$.sum", "{ maximum: 1000 }", "at most 1000, but got 1000.000000000000000009"),
        ("$.price", "{ multipleOf: 0.1 }", "a multiple of 0.1, but got 19.99"),
        ("$.rows[1].id", "{ maximum: 9007199254740992 }", "but got 9007199254740993"),
    ] {
        rig.fails(words, &test(path, breaks)).await;
    }
}
