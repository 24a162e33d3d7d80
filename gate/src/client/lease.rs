//! Drives a lease. The gate owns the sequence; these calls only say when to go on.

use std::time::Duration;

use insitu_proto::gate::{self as wire, Step, gate_client::GateClient};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Channel};

use super::{PATIENCE, next, succeeded, within};
use crate::{Error, Report, Terms};

/// A gate that is holding business traffic. Dropping this makes the gate undo everything alone.
///
/// Each call first does any earlier undo phase that was skipped, and works after the gate has
/// ended the lease by itself. A call may be cancelled and followed by another.
#[derive(Debug)]
pub struct Lease {
    requests: mpsc::UnboundedSender<wire::LeaseRequest>,
    replies: Streaming<wire::Reply>,
    number: u64,
    patience: Duration,
}

impl Lease {
    pub(super) async fn open(
        mut client: GateClient<Channel>,
        token: &str,
        terms: Terms,
    ) -> Result<Self, Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let call = async { Ok(client.hold(UnboundedReceiverStream::new(outgoing)).await?) };
        let replies = within(PATIENCE, call).await?.into_inner();
        let patience = terms.max_hold.saturating_add(PATIENCE);
        let mut lease = Self { requests, replies, number: 0, patience };
        lease.ask(Step::Hold, Some(terms.into_wire(token))).await?;
        Ok(lease)
    }

    /// Saves the state and admits the token. Returns the time left for the test.
    /// After an error the gate has released.
    pub async fn snapshot(&mut self) -> Result<Duration, Error> {
        Ok(Duration::from_micros(self.ask(Step::Snapshot, None).await?.time_left_micros))
    }

    /// Refuses the token from now on, and waits for its requests to leave the upstream.
    pub async fn revoke(&mut self) -> Result<(), Error> {
        self.ask(Step::Revoke, None).await.map(drop)
    }

    /// Brings back the snapshot, if one was completed.
    pub async fn restore(&mut self) -> Result<(), Error> {
        self.ask(Step::Restore, None).await.map(drop)
    }

    /// Lets business traffic go on. A failure of any undo phase is in the report's `dirty`.
    ///
    /// With siblings, calling this after [`Self::restore`] vouches that every sibling's restore
    /// has ended. Without that earlier call it acts like [`Self::wait_out`].
    pub async fn release(mut self) -> Result<Report, Error> {
        self.ask(Step::Release, None).await.map(Report::from)
    }

    /// Releases when the timetable says that all siblings' restores must have ended: for when one
    /// of them cannot be reached. Without siblings it acts like [`Self::release`].
    pub async fn wait_out(mut self) -> Result<Report, Error> {
        self.ask(Step::WaitOut, None).await.map(Report::from)
    }

    async fn ask(&mut self, step: Step, terms: Option<wire::Terms>) -> Result<wire::Reply, Error> {
        self.number += 1;
        // A closed stream shows, with its cause, when the reply is read.
        self.requests
            .send(wire::LeaseRequest { number: self.number, step: step.into(), terms })
            .ok();
        within(self.patience, async {
            loop {
                let reply = next(&mut self.replies).await?;
                if reply.number == self.number {
                    return succeeded(reply);
                }
            }
        })
        .await
    }
}
