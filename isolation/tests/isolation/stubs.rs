use serde_json::{Value, json};

use crate::node::*;

const PAGER: &str = "stub:
  - { method: post, path: /send, status: 202, json: { id: 1 } }
  - { path: /users/*, body: somebody }";

#[tokio::test]
async fn replies_as_told_and_records_what_came() {
    let node = Node::new().await;
    let mut order = node.order("pager", PAGER);
    order.live.push(("pager".into(), "https://pager.example/v1".parse().unwrap()));
    let listener = node.start(order).await;

    assert_eq!(send(listener, "POST /v1/send?to=7", "{\"a\":1}").await, (202, "{\"id\":1}".into()));
    assert_eq!(get(listener, "/v1/users/7").await, (200, "somebody".into()));
    assert_eq!(
        get(listener, "/v1/send").await,
        (404, "the stub has no reply for GET /send".into())
    );

    let record: Value =
        serde_json::from_str(&get(listener, "/v1/_insitu/requests").await.1).unwrap();
    let first = ["method", "path", "query", "json"].map(|key| record[0][key].clone());
    assert_eq!(json!(first), json!(["POST", "/send", "to=7", { "a": 1 }]));
    assert_eq!((&record[2]["matched"], &record[3]), (&json!(false), &Value::Null));
    assert_eq!(node.trial.undo().await.traffic[0].tagged, 3);
}

#[tokio::test]
async fn reading_the_record_is_no_sighting() {
    let node = Node::new().await;
    let listener = node.start(node.order("pager", PAGER)).await;
    assert_eq!(get(listener, "/_insitu/requests").await, (200, "[]".into()));
    assert_eq!(node.trial.undo().await.traffic[0].tagged, 0);
}

#[tokio::test]
async fn an_incomplete_record_is_never_shown() {
    let node = Node::new().await;
    let listener = node.start(node.order("pager", PAGER)).await;
    for _ in 0..9 {
        assert_eq!(send(listener, "POST /send", &"x".repeat(1 << 20)).await.0, 202);
    }
    assert_eq!(get(listener, "/_insitu/requests").await.0, 507);
    node.trial.undo().await;
}
