use crate::{rig::*, servers::*};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn commands_share_one_connection() {
    let port = Port::reserve();
    let rig = Rig::at(format!("redis://127.0.0.1:{}", port.number)).with("WORD", "opensesame");
    let _redis = port
        .serve(&rig, "redis-server --bind 127.0.0.1 --port PORT --requirepass opensesame")
        .await;
    let test = r#"
        - { tcp: "AUTH {{ secret.WORD }}\r\n", expect: { body: "+OK\r\n" } }
        - { tcp: "INCRBY beds 41\r\n", capture: { beds: { regex: ':(\d+)' } } }
        - { tcp: "SET free {{ beds }}\r\n", expect: { body: { contains: OK } } }
        - { tcp: "GET free\r\n", expect: { body: "$2\r\n41\r\n" } }"#;
    rig.passes(test).await;
    rig.fails("NOAUTH", r#"- { tcp: "PING\r\n", expect: { body: "+PONG\r\n" } }"#).await;
}
