//! The lease: hold, drain, settle, snapshot, test, drain the test, settle, restore, check, release.
//!
//! The client only says when to go on. When it is late or gone, the gate goes on by itself.

mod admission;
mod checkpoint;
mod clear;
mod commands;
mod journal;
mod observer;
mod prepare;
mod profile;
mod recovery;
mod release_watchdog;
mod restore;
mod schedule;
mod sequence;
mod siblings;
mod spare_copy;
mod state;
mod undo;

use std::{sync::Arc, time::Duration};

use insitu_proto::gate::{self as wire, Step};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use self::sequence::{Phase, Sequence};
pub(super) use self::{
    admission::{Admission, TestRequest},
    clear::clear,
    recovery::recover,
    schedule::LONGEST_HOLD,
};
use super::{Shared, control::reply};
use crate::{Error, terms::micros};

/// A client asks one thing at a time, unless it cancels calls.
const QUEUED_REQUESTS: usize = 16;
const HEARTBEAT: Duration = Duration::from_secs(1);

type Replies = mpsc::UnboundedSender<wire::Reply>;

pub(super) async fn serve(
    gate: Arc<Shared>,
    mut requests: Streaming<wire::LeaseRequest>,
    replies: Replies,
) {
    let Ok(Some(first)) = requests.message().await else { return };
    let client_gone = gate.stopping.child_token();
    let (queue, queued) = mpsc::channel(QUEUED_REQUESTS);
    // Listening apart from the steps lets a drain or a snapshot end as soon as the client is gone.
    let listen = async {
        while let Some(Ok(Some(request))) =
            gate.stopped.run_until_cancelled(requests.message()).await
            && queue.send(request).await.is_ok()
        {}
        client_gone.cancel();
        drop(queue);
        std::future::pending().await
    };
    let work = async {
        match first.step() {
            Step::Prepare => serve_prepare(&gate, first, &client_gone, &replies).await,
            _ => serve_lease(&gate, first, queued, &client_gone, &replies).await,
        }
    };
    tokio::select! { () = listen => {}, () = work => {} }
}

fn answer(replies: &Replies, number: u64, outcome: Result<wire::Reply, Error>) {
    replies.send(wire::Reply { number, ..reply(outcome) }).ok();
}

async fn serve_prepare(
    gate: &Shared,
    request: wire::LeaseRequest,
    client_gone: &CancellationToken,
    replies: &Replies,
) {
    let heartbeat = async {
        while client_gone.run_until_cancelled(sleep(HEARTBEAT)).await.is_some() {
            replies.send(wire::Reply::default()).ok();
        }
    };
    let outcome = tokio::select! {
        outcome = prepare::prepare(gate, request.terms.unwrap_or_default().into()) => outcome,
        () = heartbeat => Err(Error::Busy("it is shutting down".into())),
    };
    answer(replies, request.number, outcome.map(|()| wire::Reply::default()));
}

async fn serve_lease(
    gate: &Shared,
    first: wire::LeaseRequest,
    mut requests: mpsc::Receiver<wire::LeaseRequest>,
    client_gone: &CancellationToken,
    replies: &Replies,
) {
    let mut sequence =
        match Sequence::begin(gate, first.terms.unwrap_or_default(), client_gone, replies.clone())
            .await
        {
            Ok(sequence) => sequence,
            Err(error) => {
                answer(replies, first.number, Err(error));
                // Nothing was held, so there is nothing to undo or report.
                while let Some(request) = requests.recv().await {
                    answer(replies, request.number, Ok(wire::Reply::default()));
                }
                return;
            }
        };
    let held = sequence.hold().await;
    answer(replies, first.number, held.map(|()| wire::Reply::default()));
    loop {
        let is_released = sequence.phase == Phase::Released;
        tokio::select! {
            biased;
            Some(request) = requests.recv() => {
                answer(replies, request.number, obey(&mut sequence, request.step()).await);
            }
            () = sleep(sequence.pause()), if !is_released => {}
            else => return,
        }
        sequence.do_what_is_due().await;
    }
}

async fn obey(sequence: &mut Sequence<'_>, step: Step) -> Result<wire::Reply, Error> {
    match step {
        Step::Prepare | Step::Hold => {
            return Err(Error::Invalid("the hold has begun already".into()));
        }
        Step::Settle => sequence.settle().await?,
        Step::Snapshot => {
            let time_left_micros = micros(sequence.snapshot().await?);
            return Ok(wire::Reply { time_left_micros, ..Default::default() });
        }
        Step::Revoke => sequence.revoke().await?,
        Step::Restore => {
            sequence.restore_asked = true;
            sequence.restore().await?;
        }
        Step::Release if sequence.restore_asked => sequence.release().await,
        Step::Release | Step::WaitOut => sequence.finish_unattended().await,
    }
    Ok(sequence.report.clone().into())
}
