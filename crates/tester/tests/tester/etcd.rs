use insitu_model::Verdict::Error;

use crate::{rig::*, servers::*};

/// As much of etcd's interface as the test needs.
const SERVICES: &str = r#"syntax = "proto3";
package etcdserverpb;
import "mvcc/pair.proto";
service KV {
  rpc Put(Entry) returns (Found);
  rpc Range(Entry) returns (Found);
}
service Watch { rpc Watch(stream WatchRequest) returns (stream WatchResponse); }
message Entry { bytes key = 1; bytes value = 2; }
message Found { repeated mvcc.Pair kvs = 2; int64 count = 4; }
message WatchRequest { Start create_request = 1; }
message Start { bytes key = 1; int64 start_revision = 3; }
message WatchResponse { bool created = 3; repeated Event events = 11; }
message Event { mvcc.Pair kv = 2; }"#;
const PAIR: &str =
    r#"syntax = "proto3"; package mvcc; message Pair { int64 mod_revision = 3; bytes value = 5; }"#;

#[tokio::test]
#[ignore = "needs etcd"]
async fn health_unary_calls_and_streams() {
    let (port, peers) = (Port::reserve(), Port::reserve());
    let rig = Rig::at(format!("grpc://127.0.0.1:{}", port.number));
    rig.write("protos/etcd.proto", SERVICES);
    rig.write("protos/mvcc/pair.proto", PAIR);
    let own = "http://127.0.0.1:PORT";
    let command = format!(
        "etcd --listen-client-urls {own} --advertise-client-urls {own} --listen-peer-urls http://127.0.0.1:{}",
        peers.number
    );
    let _etcd = port.serve(&rig, &command).await;
    assert!(!rig.passes("- { grpc: health, eventually: 30s }").await.wrote);

    let test = "
        - grpc: { method: etcdserverpb.KV/Range, proto: protos, json: { key: YQ== } }
          expect: { json: { $.count: 0, $.kvs: [] } }
        - grpc: { method: etcdserverpb.KV/Put, proto: protos, json: { key: YQ==, value: Yg== } }
        - grpc: { method: etcdserverpb.KV.Range, proto: protos/etcd.proto, json: { key: YQ== } }
          capture: { revision: '$.kvs[0].mod_revision' }
        - grpc:
            method: etcdserverpb.Watch/Watch
            proto: protos
            json: { create_request: { key: YQ==, start_revision: '{{ revision }}' } }
            messages: 2
          expect: { json: { '$[0].created': true, '$[1].events[0].kv.value': Yg== } }
        - grpc: { method: etcdserverpb.KV/Put, proto: protos }
          expect: { status: INVALID_ARGUMENT }
        - { http: /health, expect: { json: { $.health: 'true' } } }";
    rig.passes(test).await;
    rig.fails(
        "got InvalidArgument (etcdserver: key is not provided)",
        "- grpc: { method: etcdserverpb.KV/Put, proto: protos }",
    )
    .await;
    rig.ends(Error, "no such method", "- grpc: { method: etcdserverpb.KV/Drop, proto: protos }")
        .await;
    rig.write("bad.proto", "syntax = \"proto3\";\nmessage {");
    rig.ends(Error, "bad.proto:2:", "- grpc: { method: a.B/C, proto: bad.proto }").await;
}
