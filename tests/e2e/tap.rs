//! Whole exchanges, from a component's gates to a client.

use insitu_proto::{
    Credentials, Link,
    v1::{Exchanges, TapRequest},
};
use tonic::{Code, Status, Streaming};

use crate::support::{World, assert_mentions, post};

async fn record(world: &World, token: &str, millis: u64) -> Result<Streaming<Exchanges>, Status> {
    let credentials = Credentials { token: token.trim().into(), authority: None };
    let link = Link::remote(&world.coordinator.as_ref().unwrap().parse().unwrap(), &credentials);
    let system_json = world.submission().system_json;
    let request = TapRequest { system_json, component: "web".into(), millis };
    Ok(link.unwrap().control().tap(request).await?.into_inner())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_admin_gets_the_exchanges_of_every_gate_once_and_nobody_else_does() {
    let mut world = World::new();
    let (_coordinator, web) = (world.coordinator(), world.notes("web", ""));
    let [one, two, foreign] = [(); 3].map(|()| world.gate("web", &web.url));
    let instances = format!("[{{ address: {} }}, {{ address: {} }}]", one.url, two.url);
    world.system(format!("components: {{ web: {{ instances: {instances} }} }}"));
    let agents = ["a", "b"].map(|name| world.agent(name, ""));
    let [admin, operator] = ["admin", "operator"]
        .map(|role| world.insitu(&format!("token create a-{role} --role {role}")).exits(0).stdout);

    assert_eq!(record(&world, &operator, 1).await.unwrap_err().code(), Code::PermissionDenied);
    let mut ended = record(&world, &admin, 1).await.unwrap();
    while ended.message().await.unwrap().is_some() {}

    let mut batches = record(&world, &admin, 3_600_000).await.unwrap();
    for (gate, note) in [(&foreign, "foreign"), (&one, "first"), (&two, "second")] {
        post(&format!("{}/notes", gate.url), note);
    }
    let (mut bodies, mut last_end) = (Vec::new(), 0);
    loop {
        let batch = batches.message().await.unwrap().unwrap();
        for exchange in &batch.exchanges {
            bodies.push(String::from_utf8_lossy(&exchange.request().body).into_owned());
            last_end = last_end.max(exchange.ended_micros());
        }
        if bodies.len() >= 2 && batch.until_micros > last_end {
            break;
        }
    }
    bodies.sort();
    assert_eq!(bodies, ["first", "second"]);
    world.insitu("token revoke a-admin").exits(0);
    while let Ok(batch) = batches.message().await {
        batch.unwrap();
    }
    assert_mentions(world.insitu("audit").stdout, &["record", "web", "denied"]);

    drop(agents);
    let _limited = world.agent("c", "--allow-programs none");
    let refusal = record(&world, &world.read("home/coordinator/token"), 1).await.unwrap_err();
    assert_mentions(refusal.message(), &["allow-list"]);
}
