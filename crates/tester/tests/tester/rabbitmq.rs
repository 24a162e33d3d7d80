use insitu_model::Verdict::{Error, Inconc};
use insitu_process::Child;
use serde_json::json;

use crate::{rig::*, servers::*};

/// With the port that has TLS.
async fn broker() -> (Rig, Port, Child) {
    let [port, secure, names, nodes] = [(); 4].map(|()| Port::reserve());
    let rig = Rig::at(format!("amqp://127.0.0.1:{}/shop", port.number));
    let exchange = |name, kind, durable, arguments| json!({ "vhost": "shop", "name": name, "type": kind, "durable": durable, "auto_delete": false, "internal": false, "arguments": arguments });
    let definitions = json!({
        "vhosts": [{ "name": "shop" }],
        "users": [{ "name": "tester", "password": "right", "tags": "" }],
        "permissions": [{ "vhost": "shop", "user": "tester", "configure": ".*", "write": ".*", "read": ".*" }],
        "queues": [{ "vhost": "shop", "name": "billing", "durable": true, "auto_delete": false, "arguments": {} }],
        "exchanges": [
            exchange("orders", "topic", true, json!({})),
            exchange("news", "fanout", false, json!({})),
            exchange("shards", "x-consistent-hash", true, json!({})),
            exchange("guarded", "direct", true, json!({ "alternate-exchange": "news" })),
        ],
        "bindings": [{ "vhost": "shop", "source": "orders", "destination": "billing", "destination_type": "queue", "routing_key": "paid.*", "arguments": {} }],
    });
    rig.write("definitions.json", definitions.to_string());
    rig.write("plugins", "[rabbitmq_consistent_hash_exchange].");
    let (number, folder) = (port.number, rig.path().display());
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    rig.write("own.pem", own.cert.pem());
    rig.write("own.key", own.signing_key.serialize_pem());
    let settings = format!(
        "listeners.tcp.1 = 127.0.0.1:{number}\nload_definitions = {folder}/definitions.json\n\
         listeners.ssl.1 = 127.0.0.1:{}\nssl_options.verify = verify_none\n\
         ssl_options.certfile = {folder}/own.pem\nssl_options.keyfile = {folder}/own.key\n",
        secure.number
    );
    rig.write("rabbitmq.conf", settings);
    rig.write("start", include_str!("services/rabbitmq.sh"));
    let broker = port.serve(&rig, &format!("sh start {} {}", names.number, nodes.number)).await;
    (rig.set("login: { user: tester, password: right }"), secure, broker)
}

/// One test, as the broker takes seconds to start.
#[tokio::test]
#[ignore = "needs rabbitmq-server"]
async fn a_test_listens_beside_business_and_takes_only_from_a_copy() {
    let (mut rig, secure, _broker) = broker().await;
    let test = "
        - amqp: { publish: paid.7, exchange: orders, json: { sum: 2 }, headers: { unit: [a, b] }, properties: { correlation_id: c7 } }
        - amqp: { await: paid.7, exchange: orders }
          expect:
            json: { $.sum: 2 }
            headers:
              insitu-test: '{{ test.token }}'
              unit: '[\"a\",\"b\"]'
              content-type: application/json
              amqp-routing-key: paid.7
              amqp-correlation-id: c7
        - alt: [{ amqp: { await: '#', exchange: orders }, verdict: fail }, { after: 100ms, verdict: pass }]
        - amqp: { publish: '', exchange: news, body: LONG }
        - { amqp: { await: '', exchange: news }, expect: { body: { length: 300000 } } }";
    assert!(rig.passes(&test.replace("LONG", &"x".repeat(300_000))).await.wrote);

    rig.fails("no queue takes the key `lost`", "- amqp: { publish: lost, exchange: orders }").await;
    for _ in 0..2 {
        rig.fails("no exchange 'gone'", "- amqp: { await: a, exchange: gone }").await;
    }
    for exchange in ["shards", "guarded"] {
        let test = format!("- amqp: {{ await: '1', exchange: {exchange} }}");
        rig.ends(Inconc, "could take messages from business", &test).await;
    }
    let take = "- { amqp: { take: billing }, expect: { json: { $.sum: 2 } } }";
    rig.ends(Error, "not sent to the live component", take).await;
    rig.is_copy = true;
    rig.passes(take).await;
    let rig = rig.set("login: { user: tester, password: wrong }");
    assert!(!rig.ends(Error, "ACCESS_REFUSED", "- amqp: { publish: billing }").await.wrote);

    let login = "login: { user: tester, password: right }";
    let over_tls = Rig::at(format!("amqps://127.0.0.1:{}/shop", secure.number)).set(login);
    over_tls.fails("under `tls.ca`", "- amqp: { publish: billing }").await;
    let trusting = format!("{login}, tls: {{ ca: '{}/own.pem' }}", rig.path().display());
    let test = "
        - amqp: { publish: sent, exchange: news, body: hello }
        - amqp: { await: sent, exchange: news }
          expect: { body: hello, certificate_days: { min: 1 } }";
    over_tls.set(&trusting).passes(test).await;
}
