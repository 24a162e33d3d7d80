//! The lease: hold, drain, snapshot, test, drain the test, restore, release.
//!
//! The client only says when to go on. When it is late or gone, the gate goes on by itself.

mod admission;
mod commands;
mod journal;
mod recovery;
mod sequence;
mod standby;
mod timetable;

use std::sync::Arc;

use insitu_proto::gate::{self as wire, Step};
use tokio::{sync::mpsc, time::sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use self::sequence::{Phase, Sequence};
pub(super) use self::{
    admission::{Admission, Visit},
    recovery::recover,
    timetable::LONGEST_HOLD,
};
use super::{Shared, control::reply};
use crate::{Error, terms::micros};

/// A client asks one thing at a time, unless it cancels calls.
const QUEUED_REQUESTS: usize = 16;

pub(super) async fn conduct(
    gate: Arc<Shared>,
    mut requests: Streaming<wire::LeaseRequest>,
    replies: mpsc::UnboundedSender<wire::Reply>,
) {
    let Ok(Some(wire::LeaseRequest { number, terms, .. })) = requests.message().await else {
        return;
    };
    let answer = |number, outcome| drop(replies.send(wire::Reply { number, ..reply(outcome) }));
    let alone = gate.stopping.child_token();
    let (queue, queued) = mpsc::channel(QUEUED_REQUESTS);
    // Listening apart from the steps lets a drain or a snapshot end as soon as the client is gone.
    let listen = async {
        while let Some(Ok(Some(request))) =
            gate.stopped.run_until_cancelled(requests.message()).await
            && queue.send(request).await.is_ok()
        {}
        alone.cancel();
        drop(queue);
        std::future::pending().await
    };
    let lead = async {
        match Sequence::begin(&gate, terms.unwrap_or_default(), &alone).await {
            Ok(sequence) => {
                answer(number, Ok(wire::Reply::default()));
                Conductor { sequence, alone: &alone, restore_asked: false }
                    .lead(queued, answer)
                    .await;
            }
            Err(error) => answer(number, Err(error)),
        }
    };
    tokio::select! { () = listen => {}, () = lead => {} }
}

struct Conductor<'a> {
    sequence: Sequence<'a>,
    alone: &'a CancellationToken,
    restore_asked: bool,
}

impl Conductor<'_> {
    async fn lead(
        mut self,
        mut requests: mpsc::Receiver<wire::LeaseRequest>,
        answer: impl Fn(u64, Result<wire::Reply, Error>),
    ) {
        loop {
            let deadline = self.sequence.deadline();
            let request = match deadline {
                None => requests.recv().await,
                Some(deadline) => tokio::select! {
                    biased;
                    () = self.alone.cancelled() => None,
                    () = sleep_until(deadline) => None,
                    request = requests.recv() => request,
                },
            };
            match request {
                Some(request) => answer(request.number, self.obey(request.step()).await),
                None if deadline.is_some() => self.go_on_alone().await,
                None => return,
            }
        }
    }

    async fn obey(&mut self, step: Step) -> Result<wire::Reply, Error> {
        let sequence = &mut self.sequence;
        match step {
            Step::Hold => return Err(Error::Invalid("the lease is held already".into())),
            Step::Snapshot => {
                let time_left_micros = micros(sequence.snapshot(self.alone).await?);
                return Ok(wire::Reply { time_left_micros, ..Default::default() });
            }
            Step::Revoke => sequence.revoke().await?,
            Step::Restore => {
                self.restore_asked = true;
                sequence.restore().await?;
            }
            Step::Release if self.restore_asked => sequence.release().await,
            Step::Release | Step::WaitOut => sequence.release_by_timetable().await,
        }
        Ok(sequence.report.clone().into())
    }

    async fn go_on_alone(&mut self) {
        let undoing = self.sequence.phase < Phase::Restored;
        self.sequence.report.expired |= self.sequence.phase < Phase::Revoked;
        if undoing && self.sequence.has_siblings_to_wait_for() && !self.alone.is_cancelled() {
            // A client that is merely late may yet vouch for the siblings, and so end the hold early.
            self.sequence.restore().await.ok();
        } else {
            self.sequence.release_by_timetable().await;
        }
    }
}
