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
