//! Editions, `Any`, errors and streams, against Google's gRPC for Python.

use insitu_model::Verdict::Error;
use insitu_process::Child;

use crate::{rig::*, servers::*};

const NOTES: &str = r#"edition = "2023";
package t;
import "google/protobuf/any.proto";
import "marks.proto";
message Note {
  int32 id = 1 [(hint) = "a"];
  string plain = 2 [features.field_presence = IMPLICIT];
  string unset = 3;
  repeated int32 sizes = 4;
  google.protobuf.Any more = 5;
  Note inner = 6 [features.message_encoding = DELIMITED];
  map<string, int32> counts = 7;
  MARK
}
service Notes {
  rpc Get(Note) returns (Note);
  rpc Total(stream Note) returns (Note);
  rpc Double(stream Note) returns (stream Note);
}"#;
const MARKS: &str = r#"syntax = "proto3"; package t; import "google/protobuf/descriptor.proto";
extend google.protobuf.FieldOptions { string hint = 50000; } message Mark {}"#;
const STATUS: &str = r#"syntax = "proto3"; package rpc; import "google/protobuf/any.proto";
message Status { repeated google.protobuf.Any details = 3; }"#;

async fn server(more_fields: &str, hidden: &str) -> (Rig, Child) {
    let port = Port::reserve();
    let rig = Rig::at(format!("grpc://127.0.0.1:{}", port.number));
    rig.write("server.py", include_str!("services/notes.py"));
    rig.write("notes.proto", NOTES.replace("MARK", more_fields));
    rig.write("marks.proto", MARKS);
    rig.write("status.proto", STATUS);
    rig.write("extra.proto", r#"syntax = "proto3"; package t; message Extra { string text = 1; }"#);
    let server = port.serve(&rig, &format!("python3 server.py PORT {hidden}")).await;
    (rig, server)
}

const CALLS: &str = "
    - grpc: { method: t.Notes/Get, PROTO json: { id: 0, sizes: [1, 2], inner: { id: 3 }, counts: { a: 1 } } }
      expect: { json: { $.id: 0, $.plain: '', $.unset: { exists: false }, $.sizes: [1, 2], $.inner.id: 3, $.counts.a: 1 } }
    - grpc: { method: t.Notes/Get, PROTO json: { id: 7 } }
      expect: { json: { $.more.text: packed } }
    - grpc: { method: t.Notes/Get, PROTO json: { more: { '@type': type.googleapis.com/google.protobuf.Duration, value: 2s } } }
      expect: { json: { $.more.value: 2s } }
    - grpc: { method: t.Notes/Get, PROTO json: { id: -1 } }
      expect:
        status: INVALID_ARGUMENT
        headers: { grpc-message: 'the id is < 0, müde' }
        json: { $.code: 3, $.message: { contains: müde }, '$.details[0].text': why }
    - grpc: { method: t.Notes/Total, PROTO json: [{ id: 1 }, { id: 2 }] }
      expect: { json: { $.id: 3 } }
    - grpc: { method: t.Notes/Double, PROTO json: [{ id: 1 }, { id: 2 }] }
      expect: { json: { '$[*].id': [2, 4] } }";

#[tokio::test]
#[ignore = "needs grpcio-tools and grpcio-reflection"]
async fn an_edition_any_error_details_and_streams_by_reflection_and_by_files() {
    let (rig, _server) = server("", "").await;
    rig.passes(&CALLS.replace("PROTO", "")).await;
    rig.passes(&CALLS.replace("PROTO", "proto: notes.proto,")).await;
    rig.fails("expected 4, got 3", &CALLS.replace("PROTO", "").replace("$.id: 3", "$.id: 4")).await;
    let unknown =
        "- grpc: { method: t.Notes/Get, json: { more: { '@type': type.googleapis.com/t.Gone } } }";
    rig.ends(Error, "holds a t.Gone", unknown).await;
    assert!(rig.echoes_tag().await, "it resets a GET, so the probe must be a health check");
}

#[tokio::test]
#[ignore = "needs grpcio-tools and grpcio-reflection"]
async fn an_import_that_reflection_lacks_matters_only_if_a_message_needs_it() {
    let (rig, _server) = server("", "marks.proto").await;
    rig.passes(&CALLS.replace("PROTO", "")).await;
    let (rig, _server) = server("Mark mark = 9;", "marks.proto").await;
    rig.ends(Error, "it lacks marks.proto", "- grpc: t.Notes/Get").await;
}
