//! Taps a gate for the coordinator.

use std::sync::Arc;

use insitu_gate::{Control, Tap};
use insitu_model::Secrets;
use insitu_proto::{
    Link,
    v1::{TapOpened, TapOrder, TapReport, TapTerms, tap_report::Report},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::Agent;

const RECORDED_PER_SECOND: u32 = 2_000;
const RECORDED_BYTES_PER_SECOND: u32 = 8 << 20;

#[derive(Debug, thiserror::Error)]
enum TapError {
    #[error("the gate has stopped")]
    NoGate,
    #[error("the gate at {listen} is not what answers at {address}")]
    Unproven { listen: std::net::SocketAddr, address: String },
    #[error(
        "an agent with an allow-list hands out no business data; record on its node, without --coordinator"
    )]
    NotAllowed,
    #[error(transparent)]
    Gate(#[from] insitu_gate::Error),
    #[error(transparent)]
    State(#[from] insitu_state::Error),
}

pub(crate) fn start(agent: &Arc<Agent>, link: Link, order: TapOrder) {
    let agent = agent.clone();
    tokio::spawn(async move {
        let (number, (sender, outgoing)) = (order.number, mpsc::channel(2));
        let send =
            async |report| drop(sender.send(TapReport { number, report: Some(report) }).await);
        let tap = match open(&agent, &order).await {
            Ok((opened, tap)) => (Report::Opened(opened), Some(tap)),
            Err(error) => (Report::Failed(error.to_string()), None),
        };
        send(tap.0).await;
        let Ok(told) = link.agents().tap(ReceiverStream::new(outgoing)).await else { return };
        let (mut told, Some(mut tap)) = (told.into_inner(), tap.1) else { return };
        let last = loop {
            tokio::select! {
                biased;
                message = told.message() => match message {
                    Ok(Some(_)) => tap.finish(),
                    _ => return,
                },
                batch = tap.next() => match batch {
                    Ok(Some(batch)) => send(Report::Exchanges(batch)).await,
                    Ok(None) => break Report::Finished(true),
                    Err(error) => break Report::Failed(error.to_string()),
                },
            }
        };
        send(last).await;
        // Dropping the call now could reset it while the last reports are still queued.
        while let Ok(Some(_)) = told.message().await {}
    });
}

async fn open(agent: &Agent, order: &TapOrder) -> Result<(TapOpened, Tap), TapError> {
    // Whoever can run any program here could read the gate's socket anyway.
    if insitu_process::has_allow_list() || Secrets::has_allow_list() {
        return Err(TapError::NotAllowed);
    }
    let gates = insitu_gate::discover(&agent.home.folder("gates")?).await;
    let gate = gates.iter().find(|gate| gate.info().id == order.gate).ok_or(TapError::NoGate)?;
    let opened = TapOpened { address: prove(gate, order).await?, identity: gate.identity().await? };
    let terms = TapTerms {
        exchanges_per_second: RECORDED_PER_SECOND,
        body_bytes_per_second: RECORDED_BYTES_PER_SECOND,
        ..TapTerms::default()
    };
    Ok((opened, gate.tap(terms).await?))
}

/// Returns the address at which the gate answers.
async fn prove(gate: &Control, order: &TapOrder) -> Result<String, TapError> {
    let mut failure = None;
    for address in &order.addresses {
        let Ok(uri) = address.parse() else { continue };
        for _ in 0..order.tries {
            match gate.answers_at(&uri).await {
                Ok(true) => return Ok(address.clone()),
                Ok(false) => {}
                Err(error) => {
                    failure.get_or_insert(error);
                    break;
                }
            }
        }
    }
    let (listen, address) = (gate.info().listen, insitu_model::some_of(&order.addresses, 3));
    Err(failure.map_or(TapError::Unproven { listen, address }, TapError::Gate))
}
