//! etcd's own gRPC API through the gate.

use std::process::Stdio;

use futures_util::{StreamExt, stream};
use insitu_gate::{Error, State, Terms};
use tonic::{Request, Status, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use crate::rig::*;

/// Serves as etcd's `PutRequest`, `RangeRequest` and `WatchCreateRequest`.
#[derive(Clone, PartialEq, prost::Message)]
struct Put {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct KeyValue {
    #[prost(string, tag = 5)]
    value: String,
}

/// Serves as `RangeResponse` and `Event`.
#[derive(Clone, PartialEq, prost::Message)]
struct Found {
    #[prost(message, optional, tag = 2)]
    entry: Option<KeyValue>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct WatchRequest {
    #[prost(message, optional, tag = 1)]
    create: Option<Put>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct WatchResponse {
    #[prost(message, repeated, tag = 11)]
    events: Vec<Found>,
}

fn entry(key: &str, value: &str) -> Put {
    Put { key: key.into(), value: value.into() }
}

async fn call(
    etcd: &Channel,
    method: &str,
    put: Put,
    token: Option<&str>,
) -> Result<String, Status> {
    let mut request = Request::new(put);
    if let Some(token) = token {
        request.metadata_mut().insert("x-insitu-test", token.parse().unwrap());
    }
    let mut client = Grpc::new(etcd.clone());
    client.ready().await.unwrap();
    let path = format!("/etcdserverpb.KV/{method}").parse().unwrap();
    let found = client.unary(request, path, ProstCodec::<Put, Found>::default()).await?;
    Ok(found.into_inner().entry.unwrap_or_default().value)
}

#[tokio::test]
#[ignore = "needs etcd and curl"]
async fn a_test_write_is_undone_and_a_watch_is_never_cut() {
    let data = tempfile::tempdir().unwrap();
    let (clients, peers) = (free_address(), free_address());
    let _etcd = tokio::process::Command::new("etcd")
        .arg(format!("--data-dir={}", data.path().display()))
        .args(["listen", "advertise"].map(|use_| format!("--{use_}-client-urls=http://{clients}")))
        .arg(format!("--listen-peer-urls=http://{peers}"))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let rig = Rig::start_with(|config| config.upstream = url(clients)).await;
    let etcd = Channel::builder(url(rig.address)).connect().await.unwrap();
    until(async || call(&etcd, "Put", entry("bed", "free"), None).await.ok()).await;
    let error = call(&etcd, "Put", entry("", "x"), None).await.unwrap_err();
    assert!(error.message().contains("key is not provided"), "{error}");

    // "YmVk" is the key in base64, and a range's entry is a valid body for a put.
    let curl = "curl -fsS --noproxy '*' $INSITU_UPSTREAM/v3/kv";
    let terms = Terms {
        snapshot: shell(&format!(
            r#"{curl}/range -d '{{"key":"YmVk"}}' | grep -o '"value":"[^"]*"' > saved"#
        )),
        restore: shell(&format!(r#"{curl}/put -d "{{\"key\":\"YmVk\",$(cat saved)}}""#)),
        state: State {
            command: shell(&format!(
                r#"{curl}/range -d '{{"key":"YmVk"}}' | grep -o '"value":"[^"]*"'"#
            )),
            ..State::default()
        },
        ..rig.terms()
    };
    let mut lease = rig.control.hold(TOKEN, terms.clone()).await.unwrap();
    lease.snapshot().await.unwrap();
    let read = |token| call(&etcd, "Range", entry("bed", ""), token);
    let (business, report) = tokio::join!(read(None), async {
        call(&etcd, "Put", entry("bed", "test"), Some(TOKEN)).await.unwrap();
        assert_eq!(read(Some(TOKEN)).await.unwrap(), "test");
        lease.release().await.unwrap()
    });
    assert_eq!((business.unwrap().as_str(), report.dirty), ("free", None));
    assert_eq!(read(Some(TOKEN)).await.unwrap_err().code(), tonic::Code::PermissionDenied);

    let mut client = Grpc::new(etcd.clone());
    client.ready().await.unwrap();
    let create = stream::iter([WatchRequest { create: Some(entry("bed", "")) }]);
    let (keep_open, closed) = tokio::sync::oneshot::channel::<()>();
    let requests = Request::new(create.chain(stream::pending()).take_until(closed));
    let path = "/etcdserverpb.Watch/Watch".parse().unwrap();
    let watch = client.streaming(requests, path, ProstCodec::<_, WatchResponse>::default());
    let mut watch = watch.await.unwrap().into_inner();
    watch.message().await.unwrap();
    // With another restore, since the time that the last one took might not fit.
    let brief = Terms { max_hold: SHORT_HOLD / 8, restore: shell("true"), ..terms.clone() };
    assert!(matches!(rig.hold(brief).await, Err(Error::NotDrained(_))));
    call(&etcd, "Put", entry("bed", "taken"), None).await.unwrap();
    let events = watch.message().await.unwrap().unwrap().events;
    assert_eq!(events[0].entry.as_ref().unwrap().value, "taken");

    drop((watch, keep_open));
    rig.hold(terms).await.unwrap();
}
