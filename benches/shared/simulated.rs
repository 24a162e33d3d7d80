//! Simulated agents. They speak the real protocol and report each second, but run nothing.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use insitu_model::Span;
use insitu_model::{CPU, DISK, MEMORY};
use insitu_proto::{
    Link,
    v1::{FromAgent, Hello, Reading, from_agent::Message},
};
use sqlx::SqliteConnection;
use tonic::Status;

fn reading(node: usize) -> Reading {
    let total = [(CPU, 4000), (MEMORY, 16 << 30), (DISK, 200 << 30)];
    let free_percent = || 20 + node as u64 * 37 % 60 + fastrand::u64(..10);
    Reading {
        total: total.map(|(name, amount)| (name.into(), amount)).into(),
        free: total.map(|(name, amount)| (name.into(), amount / 100 * free_percent())).into(),
        ..Reading::default()
    }
}

pub fn name(node: usize) -> String {
    format!("node-{node}")
}

/// Returns when the stream ends. Agents with different `host`s stand for different machines.
pub async fn attend(link: &Link, node: usize, host: String) -> Result<(), Status> {
    let hello = Hello {
        abilities: vec![insitu_model::SEALED_PROGRAMS.into()],
        wire_version: insitu_proto::WIRE_VERSION,
        incarnation: name(node),
        node: name(node),
        reading: Some(reading(node)),
        host,
        ..Hello::default()
    };
    // Each has a phase of its own, as real agents do, however many connect at once.
    let first = tokio::time::Instant::now() + Duration::from_millis(fastrand::u64(..1000));
    let mut seconds = tokio::time::interval_at(first, Duration::from_secs(1));
    seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let readings = stream::poll_fn(move |context| {
        seconds.poll_tick(context).map(|_| Some(Message::Reading(reading(node))))
    });
    let messages = stream::iter([Message::Hello(hello)]).chain(readings);
    let attending = messages.map(|message| FromAgent { message: Some(message) });
    let mut orders = link.agents().attend(attending).await?.into_inner();
    while let Ok(Some(_)) = orders.message().await {}
    Ok(())
}

/// Gives each node a full history, which would take a week to gather.
pub async fn store_history(store: &mut SqliteConnection, nodes: usize, random: &mut Rng) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    for span in Span::ALL {
        for at in (now - span.length_ms()..now).step_by(span.step_ms() as usize) {
            let samples = (0..nodes).map(|node| {
                let (used, reserved) = (7000 - node * 37 % 60 * 100, random.u32(..30) / 29 * 500);
                let cpu = used + random.usize(..1000);
                format!(r#"["node-{node}",{at},[[{cpu},{reserved},0],[{used},{reserved},200],[{used},0,0],null]]"#)
            });
            sqlx::query("INSERT INTO node_samples (span, at, samples) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(span.key())
                .bind(at as i64)
                .bind(format!("[{}]", samples.collect::<Vec<_>>().join(",")))
                .execute(&mut *store)
                .await
                .unwrap();
        }
    }
}
