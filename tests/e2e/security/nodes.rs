//! Joining, renewal and revocation, and that a certificate speaks for one node.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, time::Duration};

use futures_util::stream;
use insitu_proto::{
    Link, Pin, Trust,
    v1::{
        CertificateRequest, Empty, FileHash, FromAgent, Hello, TunnelData, TunnelStart,
        from_agent::Message,
    },
};
use serde_json::{Value, json};
use tonic::Code;

use super::{coordinator, elsewhere, link, one_step, token, with_token};
use crate::{
    cluster::{WAITS, node},
    support::{Daemon, World, assert_mentions, wait_until},
};

fn agent(world: &World, home: &str, options: &str) -> Daemon {
    world.agent_from(&mut elsewhere(world, home, &format!("agent {options}")))
}

#[track_caller]
fn assert_turned_away(world: &World, home: &str, options: &str, reason: &str) {
    let ran =
        world.start_command(&mut elsewhere(world, home, &format!("agent {options}"))).finish();
    assert_mentions(ran.exits(2).stderr, &[reason]);
}

fn stop(world: &World, mut agent: Daemon, name: &str) {
    agent.kill();
    wait_until("the node to leave", || node(world, name)["online"] == false);
}

fn key_file(world: &World, home: &str) -> PathBuf {
    fs::read_dir(world.path(home).join("agent")).unwrap().next().unwrap().unwrap().path()
}

/// Joins as an agent does, and returns the certificate and its key.
async fn join(world: &World, join_token: &str, node: &str) -> (String, String) {
    let key = rcgen::KeyPair::generate().unwrap();
    let request = rcgen::CertificateParams::default().serialize_request(&key).unwrap();
    let request = CertificateRequest { node: node.into(), signing_request: request.der().to_vec() };
    let certificate = link(world, join_token).access().join(request).await.unwrap().into_inner();
    (certificate.pem, key.serialize_pem())
}

fn certified(world: &World, (certificate, key): &(String, String)) -> Link {
    let trust = Trust::in_pem(&world.read("home/coordinator/ca.pem"));
    let address = world.coordinator.as_ref().unwrap().parse().unwrap();
    Link::certified(&address, &trust, certificate, key).unwrap()
}

#[test]
fn a_join_token_is_all_that_an_agent_needs_and_only_once() {
    let mut world = World::new();
    let mut first = coordinator(&mut world, "");
    let join = token(&world, "join");
    let far = agent(&world, "far", &format!("--name far --join {join}"));
    assert_eq!(fs::metadata(key_file(&world, "far")).unwrap().permissions().mode() & 0o077, 0);
    assert_mentions(with_token(&world, &join, "runs").exits(2).stderr, &["has the role join"]);

    let name = world.insitu("members --json").exits(0).json()[0]["joined_with"].clone();
    token(&world, &format!("revoke {}", name.as_str().unwrap()));
    stop(&world, far, "far");
    stop(&world, agent(&world, "far", &format!("--name far --join {join}")), "far");
    let _far = agent(&world, "far", "--name far");

    first.kill();
    let mut again = world.command(&format!("coordinator --listen {}", first.authority()));
    let _second = world.daemon("coordinator", &mut again).listening();
    wait_until("the agent to return", || node(&world, "far")["online"] == true);
    world.write("suite/check.sh", "true");
    world.system(one_step("exec: { command: [sh, suite/check.sh], files: suite }"));
    assert_eq!(world.insitu("run --json").exits(0).test("only")["node"], "far");
}

#[test]
fn a_join_token_expires_and_takes_no_other_node_over() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let [brief, any, bound, replacing] = ["--expires 1ms", "", "--node a", "--node a --replace"]
        .map(|options| token(&world, &format!("join {options}")));
    assert_turned_away(&world, "b", &format!("--name b --join {brief}"), "expired");
    assert_turned_away(&world, "b", &format!("--name b --join {bound}"), "is for the node a");
    let mut old = agent(&world, "old", &format!("--name a --join {bound}"));
    assert_turned_away(&world, "new", &format!("--name a --join {any}"), "has joined already");
    let _new = agent(&world, "new", &format!("--name a --join {replacing}"));
    old.wait_for_line("no longer speaks for a");
}

#[test]
fn a_token_is_sent_only_to_the_authority_that_it_pins() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let viewer = token(&world, "create eye --role viewer");
    let pin = Pin::in_token(&viewer).unwrap().to_string();
    let for_another = viewer.replace(&pin, &Pin::of(b"another").to_string());
    assert_mentions(
        with_token(&world, &for_another, "runs").exits(4).stderr,
        &["another authority"],
    );
    with_token(&world, &viewer, "runs").exits(0);
}

#[test]
fn renewal_changes_the_key_and_outdates_older_ones() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let mut running = agent(&world, "far", &format!("--name far --join {}", token(&world, "join")));
    let file = key_file(&world, "far");
    let saved = || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap();
    let first = saved();
    let time = |name: &str| first["certificate"][name]["secs_since_epoch"].as_u64().unwrap();
    assert!((14..=18).contains(&((time("expires_at") - time("renew_at")) / (24 * 60 * 60))));
    for _ in 0..2 {
        stop(&world, running, "far");
        let mut due = saved();
        due["certificate"]["renew_at"]["secs_since_epoch"] = json!(0);
        fs::write(&file, due.to_string()).unwrap();
        running = agent(&world, "far", "--name far");
        running.wait_for_line("renewed the certificate");
        assert_ne!(saved()["key"], due["key"]);
    }
    stop(&world, running, "far");
    stop(&world, agent(&world, "far", "--name far"), "far");
    fs::write(&file, first.to_string()).unwrap();
    assert_turned_away(&world, "far", "--name far", "no longer speaks for far");
}

#[tokio::test]
async fn an_expired_certificate_is_refused_and_frees_its_name() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "--certificate-lifetime 2s");
    let join_token = token(&world, "join");
    let identity = join(&world, &join_token, "a").await;
    for _ in 0..600 {
        // The refusal comes in the handshake, before the coordinator looks at its members.
        match certified(&world, &identity).access().who_am_i(Empty {}).await {
            Ok(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(_) => break,
        }
    }
    assert!(certified(&world, &identity).access().who_am_i(Empty {}).await.is_err());
    wait_until("the name to be free", || {
        let expires_at = world.insitu("members --json").json()[0]["expires_at"].as_u64().unwrap();
        std::time::UNIX_EPOCH.elapsed().unwrap() > Duration::from_millis(expires_at)
    });
    join(&world, &join_token, "a").await;
}

#[tokio::test]
async fn a_certificate_speaks_for_its_own_node_alone() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let _other = world.agent("other", "");
    world.write("suite/data", "for the other node");
    world.system(one_step("exec: { command: [cat, suite/data], files: suite }"));
    world.insitu("run").exits(0);
    let own = certified(&world, &join(&world, &token(&world, "join"), "own").await);

    let hello = |node: &str| {
        let hello = Hello {
            node: node.into(),
            wire_version: insitu_proto::WIRE_VERSION,
            ..Hello::default()
        };
        stream::iter([FromAgent { message: Some(Message::Hello(hello)) }])
    };
    let start =
        Some(TunnelStart { token: "none".into(), node: "other".into(), ..TunnelStart::default() });
    let hash = insitu_state::content_hash(b"for the other node");
    let refusals = [
        own.agents().attend(hello("other")).await.map(drop),
        own.agents().tunnel(stream::iter([TunnelData { start, data: Vec::new() }])).await.map(drop),
        own.agents().download(FileHash { hash, token: "none".into() }).await.map(drop),
        own.control().list_nodes(Empty {}).await.map(drop),
        own.access().list_tokens(Empty {}).await.map(drop),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().code()), [Code::PermissionDenied; 5]);
    own.agents().attend(hello("own")).await.unwrap();
}

#[test]
fn joined_agents_tunnel_to_each_others_copies() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let join = token(&world, "join");
    let back = world.notes("back", "");
    let gate = world.gate("back", &back.url);
    let front = world.notes("front", &format!("--aware --calls {}", gate.url));
    let _agents = [
        agent(&world, "home", &format!("--name small --capacity memory=20Mi --join {join}")),
        agent(&world, "large", &format!("--name large --join {join}")),
    ];
    let (front, gate, copy) = (&front.url, &gate.url, crate::techniques::COPY);
    world.system(
        format!(
            "components:
  front: {{ node: small, address: '{front}', calls: back, test_aware: true }}
  back: {{ node: small, address: '{gate}', {copy} }}"
        ) + &crate::techniques::writing_test("front, back", "front, copy"),
    );
    assert_eq!(world.insitu("plan --json").exits(0).test("write")["parts"][1]["node"], "large");
    world.insitu("run").exits(0);
}

#[test]
fn revoking_a_node_ends_its_stream_and_its_tests() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let join = format!("--name far --join {}", token(&world, "join"));
    let mut far = agent(&world, "far", &join);
    world.system(one_step(WAITS));
    let run = world.start("run --json");
    world.wait_for_file("started");
    world.insitu("revoke far").exits(0);
    assert_mentions(&run.finish().exits(3).test("only")["reason"], &["the node far was lost"]);
    far.wait_for_line("the node far is revoked");
    assert_eq!(node(&world, "far")["online"], false);
    far.kill();
    assert_turned_away(&world, "far", &join, "the node far is revoked");
    assert_turned_away(&world, "home", "--name far", "the node far is revoked");

    world.insitu("revoke far --lift").exits(0);
    assert_turned_away(&world, "far", "--name far", "no longer speaks for far");
    agent(&world, "far", &join);
}

#[test]
fn another_process_on_the_store_can_revoke_a_node_that_has_the_admin_token() {
    let mut world = World::storing_in(None);
    let _coordinator = world.coordinator();
    let mut near = world.agent("near", "");
    world
        .start_command(world.command("revoke near").env_remove("INSITU_COORDINATOR"))
        .finish()
        .exits(0);
    near.wait_for_line("the node near is revoked");
}

#[test]
fn the_authority_is_replaced_without_a_new_join() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let (join, old) = (token(&world, "join"), token(&world, "create old --role viewer"));
    let [mut near, away, gone] = ["near", "away", "gone"]
        .map(|name| agent(&world, name, &format!("--name {name} --join {join}")));
    stop(&world, away, "away");
    stop(&world, gone, "gone");
    world.insitu("authority retire").exits(2);
    let rotated = world.insitu("authority rotate --json").exits(0).json();
    assert_mentions(world.insitu("authority rotate").exits(2).stderr, &["is not over"]);
    let new = token(&world, "create new --role viewer");
    assert_eq!(
        json!([Pin::in_token(&old), Pin::in_token(&new)]),
        json!([rotated["previous"], rotated["current"]])
    );
    for token in [&old, &new] {
        with_token(&world, token, "runs").exits(0);
    }
    near.wait_for_line("renewed the certificate");
    let mut away = agent(&world, "away", "--name away");
    away.wait_for_line("renewed the certificate");
    let refusal = world.insitu("authority retire").exits(2).stderr;
    assert_mentions(&refusal, &["by the node gone, the token", "the token old"]);

    let admin = world.read("home/coordinator/token");
    world.insitu("authority retire --force").exits(0);
    assert_eq!(world.read("home/coordinator/ca.pem").matches("BEGIN").count(), 1);
    for void in [&old, &admin] {
        assert_mentions(with_token(&world, void, "runs").exits(4).stderr, &["another authority"]);
    }
    assert!(!world.insitu("token list --json").stdout.contains("\"old\""));
    with_token(&world, &new, "runs").exits(0);
    stop(&world, near, "near");
    // Its service still has the first join token among its options.
    let _near = agent(&world, "near", &format!("--name near --join {join}"));
    let replacing = token(&world, "join --node gone --replace");
    let _gone = agent(&world, "gone", &format!("--name gone --join {replacing}"));
    assert_mentions(world.insitu("audit").stdout, &["rotate-authority", "retire-authority"]);
}
