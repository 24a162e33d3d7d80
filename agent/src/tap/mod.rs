//! Taps a gate for the coordinator.

mod digest;
mod monitors;
mod observer;

use std::sync::Arc;

use insitu_gate::{Control, Tap};
use insitu_model::Secrets;
use insitu_proto::{
    Link,
    v1::{Exchanges, TapOpened, TapOrder, TapReport, tap_order::Digest, tap_report::Report},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use self::{
    digest::{Digester, Recorder},
    monitors::Monitors,
    observer::Observer,
};
use crate::{Agent, share::yield_to_business};

type Batch = Result<Option<Exchanges>, insitu_gate::Error>;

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
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

#[derive(Clone)]
struct Reporter {
    number: u64,
    sender: mpsc::Sender<TapReport>,
}

pub(crate) fn start(agent: &Arc<Agent>, link: Link, order: TapOrder) {
    let agent = agent.clone();
    tokio::spawn(async move {
        let (number, (sender, outgoing)) = (order.number, mpsc::channel(2));
        let (first, open) =
            match open(&agent, &order, Reporter { number, sender: sender.clone() }).await {
                Ok((opened, tap, batches)) => (Report::Opened(opened), Some((tap, batches))),
                Err(error) => (Report::Failed(error.to_string()), None),
            };
        let _ = sender.send(TapReport { number, report: Some(first) }).await;
        let Ok(told) = link.agents().tap(ReceiverStream::new(outgoing)).await else { return };
        let (mut told, Some((mut tap, batches))) = (told.into_inner(), open) else { return };
        loop {
            let batch = tokio::select! {
                biased;
                message = told.message() => {
                    let Ok(Some(_)) = message else { return };
                    tap.finish();
                    continue;
                }
                batch = tap.next() => batch,
            };
            let is_last = !matches!(batch, Ok(Some(_)));
            if batches.send(batch).await.is_err() || is_last {
                break;
            }
        }
        drop(tap);
        // Dropping the call now could reset it while the last reports are still queued.
        while let Ok(Some(_)) = told.message().await {}
    });
}

async fn open(
    agent: &Agent,
    order: &TapOrder,
    reporter: Reporter,
) -> Result<(TapOpened, Tap, mpsc::Sender<Batch>), TapError> {
    let digester: Box<dyn Digester> = match &order.digest {
        Some(Digest::ObserveJson(json)) => Box::new(Observer::new(serde_json::from_slice(json)?)),
        Some(Digest::MonitorJson(json)) => Box::new(Monitors::new(serde_json::from_slice(json)?)?),
        // Without a list, whoever can run a program here could read the gate's socket anyway.
        None if insitu_process::has_allow_list() || Secrets::allow_list().is_some() => {
            return Err(TapError::NotAllowed);
        }
        None => Box::new(Recorder),
    };
    let gates = insitu_gate::discover(&agent.home.folder("gates")?).await;
    let gate = gates.iter().find(|gate| gate.info().id == order.gate).ok_or(TapError::NoGate)?;
    let opened = TapOpened { address: prove(gate, order).await?, identity: gate.identity().await? };
    let (tap, (batches, queue)) = (gate.tap(digester.terms()).await?, mpsc::channel(2));
    std::thread::Builder::new().name("tap".into()).spawn(move || {
        yield_to_business();
        let last = reporter.digest(digester, queue);
        reporter.send(last.unwrap_or_else(|error| Report::Failed(error.to_string())));
    })?;
    Ok((opened, tap, batches))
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

impl Reporter {
    fn send(&self, report: Report) {
        let _ = self.sender.blocking_send(TapReport { number: self.number, report: Some(report) });
    }

    /// Returns the last report.
    fn digest(
        &self,
        mut digester: Box<dyn Digester>,
        mut queue: mpsc::Receiver<Batch>,
    ) -> Result<Report, TapError> {
        while let Some(batch) = queue.blocking_recv().ok_or(TapError::NoGate)?? {
            self.send(digester.add(batch)?);
        }
        digester.finish()?.into_iter().for_each(|report| self.send(report));
        Ok(Report::Finished(true))
    }
}
