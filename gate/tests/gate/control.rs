//! Discovery, the proof and registrations.

use std::os::unix::fs::PermissionsExt;

use insitu_gate::{Error, discover, tag};
use insitu_model::{Route, TrafficCounts};
use insitu_proto::gate::gate_client::GateClient;

use crate::{component::Component, rig::*};

#[tokio::test]
async fn discovery_finds_live_gates_and_gives_up_on_silent_ones() {
    let home = tempfile::tempdir().unwrap();
    let rig = Rig::start_with(|config| config.folder = home.path().join("gates")).await;
    let twin = rig.twin().await;
    let folder = &rig.config.folder;
    let _silent = std::os::unix::net::UnixListener::bind(folder.join("paused.sock")).unwrap();
    drop(std::os::unix::net::UnixListener::bind(folder.join("dead.sock")).unwrap());

    let found: Vec<_> = discover(folder).await.iter().map(|gate| gate.info().clone()).collect();
    assert_eq!(found, [rig.control.info().clone(), twin.control.info().clone()]);
    assert_ne!(found[0].id, found[1].id);
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(discover(&folder.join("missing")).await.is_empty());
}

#[tokio::test]
async fn only_the_gate_itself_passes_the_proof() {
    let rig = Rig::start().await;
    let in_front = Rig::start_with(|config| config.upstream = url(rig.address)).await;
    let proves = async |address| rig.control.answers_at(&url(address)).await;
    assert_eq!(proves(rig.address).await, Ok(true));
    assert_eq!(proves(rig.component.address).await, Ok(false));
    assert_eq!(proves(in_front.address).await, Ok(false));
    assert!(matches!(proves(free_address()).await, Err(Error::Unreachable(_))));
}

#[tokio::test]
async fn each_token_takes_its_route_and_is_witnessed() {
    let rig = Rig::start().await;
    let copy = Component::start(rig.home.path().join("copy")).await;
    let untouched = || rig.config.folder.metadata().unwrap().modified().unwrap();
    let before = untouched();
    assert_eq!(rig.post("/write/earlier", None).await, 200);

    let pass = rig.control.register("pass", Route::Pass.into()).await.unwrap();
    let divert = rig
        .control
        .register(
            "divert",
            insitu_gate::Routing { copy: Some(copy.address), ..Route::Divert.into() },
        )
        .await
        .unwrap();
    let refuse = rig.control.register("refuse", Route::Refuse.into()).await.unwrap();
    assert!(matches!(
        rig.control.register("pass", Route::Refuse.into()).await,
        Err(Error::Busy(_))
    ));
    assert!(matches!(
        rig.control.register("a b", Route::Pass.into()).await,
        Err(Error::Invalid(_))
    ));
    for (token, status) in [("pass", 200), ("divert", 200), ("refuse", 403), ("unknown", 403)] {
        let response = send(rig.address, post(&format!("/write/{token}"), Some(token))).await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers().contains_key(tag::REFUSED), status == 403);
    }
    assert_eq!(rig.post("/write/business", None).await, 200);

    assert_eq!(rig.component.lines(), ["earlier", "pass", "business"]);
    assert_eq!(copy.lines(), ["divert"]);
    assert_eq!(
        pass.end().await,
        Ok(TrafficCounts { tagged: 1, untagged: 1, refused: 0, ..Default::default() })
    );
    assert_eq!(
        divert.end().await,
        Ok(TrafficCounts { tagged: 1, untagged: 1, refused: 0, ..Default::default() })
    );
    assert_eq!(
        refuse.end().await,
        Ok(TrafficCounts { tagged: 0, untagged: 1, refused: 1, ..Default::default() })
    );
    assert_eq!(rig.post("/write/late", Some("divert")).await, 403);

    rig.test_written(rig.terms()).await.release().await.unwrap();
    assert_eq!(untouched(), before, "agents would have been woken");
}

#[tokio::test]
async fn a_dropped_registration_ends() {
    let rig = Rig::start().await;
    drop(rig.control.register(TOKEN, Route::Pass.into()).await.unwrap());
    until(async || (rig.post("/echo", Some(TOKEN)).await == 403).then_some(())).await;
}

#[tokio::test]
async fn a_dead_copy_never_falls_back_to_the_live_component() {
    let rig = Rig::start().await;
    let _divert = rig
        .control
        .register(
            TOKEN,
            insitu_gate::Routing { copy: Some(free_address()), ..Route::Divert.into() },
        )
        .await
        .unwrap();
    assert_eq!(rig.post("/write/test", Some(TOKEN)).await, 502);
    assert!(rig.component.lines().is_empty());
}

#[tokio::test]
async fn a_registration_does_not_outlive_its_gate() {
    let rig = Rig::start().await;
    let registration = rig.control.register(TOKEN, Route::Pass.into()).await.unwrap();
    let _rig = rig.restart().await;
    assert!(registration.end().await.is_err());
}

#[tokio::test]
async fn an_agent_of_another_wire_version_is_refused() {
    let rig = Rig::start().await;
    let socket = rig.config.folder.join(&rig.control.info().id).with_extension("sock");
    // The socket's own path is too long for an address.
    let folder = tempfile::tempdir().unwrap();
    let short = folder.path().join("gate");
    std::os::unix::fs::symlink(socket, &short).unwrap();
    let mut unversioned = GateClient::connect(format!("unix://{}", short.display())).await.unwrap();
    let refusals = [
        unversioned.register(tokio_stream::empty()).await.unwrap_err(),
        unversioned.hold(tokio_stream::empty()).await.unwrap_err(),
    ];
    assert!(refusals.iter().all(|refusal| refusal.message().contains("run one version")));
}
