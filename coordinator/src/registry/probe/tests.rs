use std::sync::Arc;

use insitu_proto::{
    WIRE_VERSION,
    v1::{Hello, ProbeResult, Reply, from_agent, reply::Answer, to_agent::Message},
};

use super::*;

/// A name, a machine, and what its probes find. An agent that finds nothing has disconnected.
type Agent = (&'static str, &'static str, Option<Outcome>);

async fn finding(agents: &[Agent], node: Option<&str>, address: &str, ready: bool) -> &'static str {
    let registry = Arc::new(Registry::fleet());
    for (name, host, outcome) in agents.iter().cloned() {
        let (node, host) = (name.into(), host.into());
        let hello = Hello { node, host, wire_version: WIRE_VERSION, ..Hello::default() };
        let (session, mut messages) = registry.attach(hello).unwrap();
        if outcome.is_none() {
            registry.detach(&session);
        }
        let registry = registry.clone();
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                let Some(Message::Order(order)) = message.message else { continue };
                let answer = Some(Answer::Probed(ProbeResult { outcome: outcome.clone() }));
                let reply = from_agent::Message::Reply(Reply { call: order.call, answer });
                registry.receive(&session, Some(reply));
            }
        });
    }
    let component = Component { ready: ready.then(|| "/ready".into()), ..Component::default() };
    match registry.probe_instance(&component, node, &address.parse().unwrap()).await {
        Ok(()) => "up",
        Err(ProbeError::Down(_)) => "down",
        Err(ProbeError::Unknown(_)) => "unknown",
    }
}

#[tokio::test]
async fn a_refusal_counts_only_from_an_agent_that_reached_the_machine() {
    let refused = |name, host| (name, host, Some(Outcome::Refused("refused".into())));
    let late = |name, host| (name, host, Some(Outcome::Unknown("late".into())));
    let served = |name, host| (name, host, Some(Outcome::Status(200)));
    let away = |name, host| (name, host, None);
    let (near, far) = ("127.0.0.1:1", "stock.invalid:1");
    for (agents, node, address, expected) in [
        (vec![], None, far, "unknown"),
        (vec![late("a", "1")], None, far, "unknown"),
        (vec![late("a", "1"), refused("b", "2")], None, far, "down"),
        (vec![refused("a", "1"), served("b", "2")], None, far, "up"),
        (vec![refused("a", "1")], Some("no-agent"), far, "down"),
        (vec![refused("a", "1"), away("b", "2")], Some("b"), far, "unknown"),
        (vec![served("a", "1"), away("b", "2")], Some("b"), far, "up"),
        (vec![served("a", "1"), refused("b", "2")], Some("b"), near, "down"),
        (vec![served("a", "1"), away("b", "2")], Some("b"), near, "unknown"),
        (vec![refused("a", "2"), away("b", "2")], Some("b"), near, "down"),
        (vec![refused("a", "1")], Some("no-agent"), near, "unknown"),
        (vec![refused("a", "1"), refused("b", "2")], None, near, "down"),
        (vec![refused("a", "1"), served("b", "2")], None, near, "up"),
        (vec![refused("a", "1"), late("b", "2")], None, near, "unknown"),
        (vec![refused("a", "1"), away("b", "2")], None, near, "unknown"),
    ] {
        let found = finding(&agents, node, address, true).await;
        assert_eq!(found, expected, "{agents:?} {node:?} {address}");
    }
}

#[tokio::test]
async fn without_ready_only_a_gateways_error_is_down() {
    for (outcome, with_ready, without) in [
        (Outcome::Status(204), "up", "up"),
        (Outcome::Status(302), "unknown", "up"),
        (Outcome::Status(401), "unknown", "up"),
        (Outcome::Status(404), "down", "up"),
        (Outcome::Status(500), "down", "up"),
        (Outcome::Status(502), "down", "down"),
        (Outcome::Unreadable("an unknown issuer".into()), "unknown", "up"),
    ] {
        let agents = [("a", "1", Some(outcome))];
        let found = async |ready| finding(&agents, None, "stock.invalid:1", ready).await;
        assert_eq!((found(true).await, found(false).await), (with_ready, without), "{agents:?}");
    }
}
