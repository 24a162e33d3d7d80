//! Simulated agents. They speak the real protocol and report each second, but run nothing.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use insitu_model::{CPU, DISK, MEMORY};
use insitu_proto::{
    Credentials, Link,
    v1::{FromAgent, Hello, Reading, from_agent::Message},
};

use crate::{NODES, support::Api};

const AGENTS_PER_CONNECTION: usize = 50;

fn reading(node: usize) -> Reading {
    let total = [(CPU, 4000), (MEMORY, 16 << 30), (DISK, 200 << 30)];
    let free_percent = || 20 + node as u64 * 37 % 60 + fastrand::u64(..10);
    Reading {
        total: total.map(|(name, amount)| (name.into(), amount)).into(),
        free: total.map(|(name, amount)| (name.into(), amount / 100 * free_percent())).into(),
        ..Reading::default()
    }
}

async fn attend(link: Link, node: usize) {
    let name = format!("node-{node}");
    let hello = Hello {
        incarnation: name.clone(),
        node: name,
        reading: Some(reading(node)),
        ..Hello::default()
    };
    tokio::time::sleep(Duration::from_millis(node as u64)).await;
    let readings = stream::repeat(()).then(move |()| async move {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Message::Reading(reading(node))
    });
    let messages = stream::iter([Message::Hello(hello)]).chain(readings);
    let attending = messages.map(|message| FromAgent { message: Some(message) });
    let mut orders = link.agents().attend(attending).await.unwrap().into_inner();
    while let Ok(Some(_)) = orders.message().await {}
}

pub fn connect(api: &Api) {
    let credentials = Credentials { token: api.token.clone(), authority: None };
    for first in (0..NODES).step_by(AGENTS_PER_CONNECTION) {
        let link = Link::remote(&api.url.parse().unwrap(), &credentials).unwrap();
        (first..first + AGENTS_PER_CONNECTION)
            .for_each(|node| _ = tokio::spawn(attend(link.clone(), node)));
    }
}
