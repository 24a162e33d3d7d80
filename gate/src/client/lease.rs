//! Drives a lease. The gate owns the sequence; these calls only say when to go on.

use std::{fmt, time::Duration};

use insitu_proto::gate::{self as wire, Step, gate_client::GateClient};
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Channel};

use super::{PATIENCE, next, succeeded, within};
use crate::{Error, Report, Terms};

/// A run waits this long past `max_hold` for a restore. Then it ends, and the gate goes on alone.
const OVERDUE_PATIENCE: Duration = Duration::from_secs(60);

/// A gate that is holding business traffic. Dropping this makes the gate undo everything alone.
///
/// Each call first does any earlier undo phase that was skipped, and works after the gate has
/// ended the lease by itself. A call may be cancelled and followed by another.
pub struct Lease {
    requests: mpsc::UnboundedSender<wire::LeaseRequest>,
    replies: Streaming<wire::Reply>,
    number: u64,
    /// Sent with the first request.
    terms: Option<wire::Terms>,
    patience: Duration,
    began: Instant,
    on_alert: Box<dyn Fn(String) + Send + Sync>,
    /// The gate's alert that the hold outlasts `max_hold`, and when to stop waiting for its end.
    overdue: Option<(String, Instant)>,
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("number", &self.number).finish_non_exhaustive()
    }
}

impl Lease {
    pub(super) async fn open(
        mut client: GateClient<Channel>,
        token: &str,
        terms: Terms,
    ) -> Result<Self, Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let call = async {
            Ok(client.hold(super::versioned(UnboundedReceiverStream::new(outgoing))).await?)
        };
        Ok(Self {
            requests,
            replies: within(PATIENCE, call).await?.into_inner(),
            number: 0,
            patience: terms.max_hold.saturating_add(terms.overtime).saturating_add(PATIENCE),
            terms: Some(terms.into_wire(token)),
            began: Instant::now(),
            on_alert: Box::new(drop),
            overdue: None,
        })
    }

    /// `listener` is told, during a call, if business waits past `max_hold`.
    pub fn on_alert(&mut self, listener: impl Fn(String) + Send + Sync + 'static) {
        self.on_alert = Box::new(listener);
    }

    pub(super) async fn prepare(mut self) -> Result<(), Error> {
        self.ask(Step::Prepare).await.map(drop)
    }

    /// Takes the gate's one lease, holds business traffic and waits until the upstream has drained.
    /// After an error nothing is held.
    pub async fn hold(&mut self) -> Result<(), Error> {
        self.ask(Step::Hold).await.map(drop)
    }

    /// Waits until the state is still. With siblings, this vouches that all of them hold.
    /// [`Error::Busy`] means that watching took up the hold: release, and try again.
    pub async fn settle(&mut self) -> Result<(), Error> {
        self.ask(Step::Settle).await.map(drop)
    }

    /// Saves the state and admits the token. Returns the time left for the test.
    /// After an error the gate has released.
    pub async fn snapshot(&mut self) -> Result<Duration, Error> {
        Ok(Duration::from_micros(self.ask(Step::Snapshot).await?.time_left_micros))
    }

    /// Refuses the token from now on, and waits for its requests to leave the upstream.
    pub async fn revoke(&mut self) -> Result<(), Error> {
        self.ask(Step::Revoke).await.map(drop)
    }

    /// Brings back the snapshot if that is due and safe. An error means that the state is damaged.
    pub async fn restore(&mut self) -> Result<(), Error> {
        self.ask(Step::Restore).await.map(drop)
    }

    /// Lets business traffic go on. A failure of any undo phase is in the report's `dirty`.
    ///
    /// With siblings, calling this after [`Self::restore`] vouches that every sibling's restore
    /// has ended. Without that earlier call it acts like [`Self::wait_out`].
    pub async fn release(self) -> Result<Report, Error> {
        self.finish(Step::Release).await
    }

    /// Releases once the gate sees for itself that no sibling is restoring: for when one
    /// of them cannot be reached. Without siblings it acts like [`Self::release`].
    pub async fn wait_out(self) -> Result<Report, Error> {
        self.finish(Step::WaitOut).await
    }

    async fn finish(mut self, step: Step) -> Result<Report, Error> {
        match (self.ask(step).await, self.overdue) {
            (Ok(reply), _) => Ok(reply.into()),
            (Err(_), Some((alert, _))) => {
                Ok(Report { held: self.began.elapsed(), dirty: Some(alert), ..Report::default() })
            }
            (Err(error), None) => Err(error),
        }
    }

    async fn ask(&mut self, step: Step) -> Result<wire::Reply, Error> {
        self.number += 1;
        let (number, terms) = (self.number, self.terms.take());
        // A closed stream shows, with its cause, when the reply is read.
        self.requests.send(wire::LeaseRequest { number, step: step.into(), terms }).ok();
        loop {
            let until_given_up = |(_, at): &(_, Instant)| at.duration_since(Instant::now());
            let limit = self.overdue.as_ref().map_or(self.patience, until_given_up);
            let mut reply = within(limit, next(&mut self.replies)).await?;
            if let Some(alert) = reply.alert.take() {
                (self.on_alert)(alert.clone());
                self.overdue = Some((alert, Instant::now() + OVERDUE_PATIENCE));
            }
            if reply.number == number {
                return succeeded(reply);
            }
        }
    }
}
