//! Agents' measure of what they reach. The other machine is played by a stream of the test's own.

use std::net::TcpListener;

use futures_util::stream;
use insitu_proto::v1::{
    FromAgent, Hello, Reading, Reply, ToAgent, from_agent::Message, reply::Answer, to_agent,
};
use tokio::{runtime::Runtime, sync::mpsc};

use crate::{
    cluster::node,
    support::{Api, Site, assert_mentions, wait_until},
};

/// An agent named `far` that can connect to nothing. It is gone when the runtime is dropped.
fn cut_off_agent(site: &Site) -> Runtime {
    let runtime = Runtime::new().unwrap();
    attend(site, &runtime, "far", Vec::new());
    wait_until("far", || node(&site.world, "far")["online"] == true);
    runtime
}

fn attend(site: &Site, runtime: &Runtime, name: &str, abilities: Vec<String>) {
    let api = Api::of(&site.world);
    let (outbox, mut outgoing) = mpsc::unbounded_channel();
    let send = move |message| outbox.send(FromAgent { message: Some(message) }).unwrap();
    let room = [("cpu".to_owned(), 64_000), ("memory".to_owned(), 1 << 40)];
    let reading = Reading { total: room.clone().into(), free: room.into(), on_mains: true };
    let hello = Hello {
        node: name.into(),
        wire_version: insitu_proto::WIRE_VERSION,
        host: "far".into(),
        abilities,
        reading: Some(reading.clone()),
        ..Hello::default()
    };
    send(Message::Hello(hello));
    runtime.spawn(async move {
        let outgoing = stream::poll_fn(move |context| outgoing.poll_recv(context));
        let mut orders = api.link().agents().attend(outgoing).await.unwrap().into_inner();
        let mut seconds = tokio::time::interval(std::time::Duration::from_secs(1));
        loop {
            tokio::select! {
                _ = seconds.tick() => send(Message::Reading(reading.clone())),
                Ok(Some(ToAgent { message })) = orders.message() => {
                    if let Some(to_agent::Message::Order(order)) = message {
                        let answer = Some(Answer::Failed("no route".into()));
                        send(Message::Reply(Reply { call: order.call, answer }));
                    }
                }
            }
        }
    });
}

fn one_check(site: &Site, component: &str) {
    site.write(&format!("components: {{ web: {{ {component} }} }}\ntests: {{ t: {{ covers: web, steps: {{ http: / }} }} }}"));
}

#[test]
fn a_test_goes_to_a_node_that_can_connect() {
    let site = Site::start();
    let _far = cut_off_agent(&site);
    one_check(&site, "address: $URL");
    assert_eq!(site.world.insitu("run --json").exits(0).test("t")["node"], "here");
    site.world.insitu("drain here").exits(0);
    let skipped = site.world.insitu("run --json").exits(3).test("t");
    assert_mentions(
        &skipped["reason"],
        &["here is drained", "far cannot connect to 127.0.0.1:", "no route"],
    );
}

#[test]
fn in_a_large_fleet_a_test_finds_the_one_node_that_can_connect() {
    let (site, runtime) = (Site::start(), Runtime::new().unwrap());
    // Like the real agent but less busy, so that they crowd it out of a shortlist.
    let abilities = serde_json::from_value(node(&site.world, "here")["abilities"].take()).unwrap();
    (0..150).for_each(|number| {
        attend(&site, &runtime, &format!("far{number}"), Vec::clone(&abilities))
    });
    wait_until("all agents", || site.get("nodes").as_array().unwrap().len() == 151);
    for component in ["address: $URL", "address: $URL, node: here"] {
        one_check(&site, component);
        assert_eq!(site.world.insitu("run --json").exits(0).test("t")["node"], "here");
    }
}

#[test]
fn a_component_that_nobody_reaches_fails_unless_the_node_that_might_is_silent() {
    let site = Site::start();
    let far = cut_off_agent(&site);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    site.world.insitu("drain far").exits(0);
    one_check(&site, &format!("address: '{closed}'"));
    site.world.insitu("run").exits(1);

    drop(far);
    wait_until("far to be gone", || node(&site.world, "far")["online"] == false);
    for component in [format!("address: '{closed}'"), format!("node: far, address: '{closed}'")] {
        one_check(&site, &component);
        let undecided = site.world.insitu("run --json").exits(3).test("t");
        assert_mentions(&undecided["reason"], &["far is offline", "here cannot connect to"]);
    }
}
