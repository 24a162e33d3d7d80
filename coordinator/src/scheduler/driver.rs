//! Carries out the commands of a trial's state machine, and feeds it events.

use std::{pin::pin, sync::Arc};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use insitu_model::{RunEvent, System};
use insitu_store::Entry;
use insitu_trial::{Command, Event, Findings, Machine, Share, TagLoss, Trial, marks_for};
use tokio::{sync::mpsc::UnboundedReceiver, time::Instant};

use super::{context::RunContext, undeclared::CallGuard, verdict::STOPPED};
use crate::{Error, registry::Reservation};

pub(super) struct Driver<'a> {
    pub context: &'a RunContext,
    /// The run's, unless this is a rehearsal.
    pub system: &'a System,
    /// Among the run's tests.
    pub position: usize,
    pub trial: &'a Arc<Trial>,
    pub guard: Option<&'a CallGuard>,
}

impl Driver<'_> {
    pub async fn drive(
        &self,
        (mut machine, mut commands): (Machine, Vec<Command>),
        mut losses: UnboundedReceiver<TagLoss>,
        reservation: &mut Reservation,
    ) -> Result<Findings, Error> {
        let (registry, trial) = (&self.context.services.registry, self.trial);
        let (began, nodes) = (Instant::now(), trial.nodes());
        let mut interruption = pin!(self.interruption().fuse());
        let mut events = FuturesUnordered::<BoxFuture<Result<Event, Error>>>::new();
        loop {
            for command in commands {
                match command {
                    Command::Store if trial.test.is_rehearsal() || trial.keeps_replies => {
                        events.push(async { Ok(Event::Stored) }.boxed());
                    }
                    Command::Store => events.push(self.store().boxed()),
                    Command::Open(node) => self.open(nodes[node])?,
                    Command::Send(call) => {
                        let answer = registry.order(nodes[call.node], &trial.token, &call.order)?;
                        events.push(answer.map(|answer| Ok(Event::Answered(call, answer))).boxed());
                    }
                    Command::Unlock => reservation.unlock(),
                    Command::Finish(findings) => return Ok(*findings),
                }
            }
            let event = tokio::select! {
                biased;
                Some(loss) = losses.recv() => self.mark(&loss).await?,
                reason = &mut interruption => Event::Interrupted(reason),
                Some(event) = events.next() => event?,
            };
            commands = machine.handle(event, began.elapsed());
        }
    }

    async fn store(&self) -> Result<Event, Error> {
        let RunContext { services, submission, live, .. } = self.context;
        let (started_ms, node) = (live.elapsed_ms(), Some(self.trial.test.node.clone()));
        let event = RunEvent::TestStarted { test: self.position, started_ms, node };
        let trial = Some(self.trial.clone());
        let entry =
            Entry::Test { run: live.id, position: self.position, trial, event: event.clone() };
        // A test that may write must never start twice. One that only reads need not wait for the disk.
        if submission.may_write(&self.trial.test.name) {
            self.context.record(vec![entry]).await?;
        } else {
            drop(services.store.record(entry));
        }
        live.publish(event);
        Ok(Event::Stored)
    }

    /// The mark is on disk before anything else happens, so that no second fault can lose it.
    async fn mark(&self, loss: &TagLoss) -> Result<Event, Error> {
        let system = self.system;
        let entry = |mark| Entry::Mark { system: system.name.clone(), mark };
        self.context
            .record(marks_for(system, self.trial, loss).into_iter().map(entry).collect())
            .await?;
        Ok(Event::Interrupted("the test lost its tag".into()))
    }

    fn open(&self, node: &str) -> Result<(), Error> {
        let RunContext { services, learned, .. } = self.context;
        let (system, name) = (self.system, &self.trial.test.name);
        let baseline = learned.get(name).map(|it| it.measures.clone()).unwrap_or_default();
        let limits = services.registry.limits(system, node);
        let mut share = Share::of(self.trial, system, node, limits, &baseline)
            .ok_or_else(|| self.context.misfit(name))?;
        self.context.branch_nodes.note(node, self.context.live.id, &mut share);
        Ok(services.registry.open_share(node, &self.trial.token, &share)?)
    }

    /// Waits until an operator or an undeclared call ends the test, and says how.
    async fn interruption(&self) -> String {
        let alarm = OptionFuture::from(self.guard.map(|guard| guard.alarm(self.context)));
        tokio::select! {
            Some(reason) = alarm => reason,
            () = self.context.live.stop.cancelled() => STOPPED.into(),
            node = self.context.services.registry.until_drained(&self.trial.test.parts) => {
                format!("the node {node} was drained")
            }
        }
    }
}
