//! Webhooks and the `on_fail` command: tried until they succeed, with each attempt recorded.

mod command;
mod webhook;

use std::{sync::Arc, time::Duration};

use insitu_model::{Attempt, Notification, NotificationState, OnFail, RunId, Webhook};
use serde::{Deserialize, Serialize};

use crate::{Coordinator, Error, Mode, run::now_ms, store::TriggerWrite};

/// It doubles after each attempt.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// About four minutes.
const PATIENT_ATTEMPTS: usize = 10;
/// For a command, and where somebody waits at a terminal.
const FEW_ATTEMPTS: usize = 3;
const RUNNING: &str = "running";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Action {
    Post(Webhook),
    Execute(OnFail),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub run: RunId,
    /// Among the run's notifications.
    pub position: usize,
    pub notification: Notification,
    action: Action,
}

/// How an attempt ended, for people.
enum Outcome {
    Done(String),
    TryAgain(String),
    Hopeless(String),
}

/// Tells the log and every webhook at once, without waiting for the run to end.
pub(crate) fn alert<'a>(webhooks: impl Iterator<Item = &'a Webhook>, run: &str, text: &str) {
    tracing::error!(run, "{text}");
    for webhook in webhooks {
        let (webhook, body) = (webhook.clone(), webhook::alert_body(run, text));
        tokio::spawn(async move {
            for attempt in 0..FEW_ATTEMPTS {
                match webhook::post(&webhook, &body).await {
                    Outcome::Done(_) => return,
                    Outcome::TryAgain(why) | Outcome::Hopeless(why) => {
                        tracing::warn!("{} took no alert: {why}", webhook::origin(&webhook));
                    }
                }
                tokio::time::sleep(FIRST_PAUSE * (1 << attempt)).await;
            }
        });
    }
}

impl Delivery {
    pub(super) fn new(run: &str, position: usize, action: Action) -> Self {
        let target = match &action {
            Action::Post(webhook) => webhook::origin(webhook),
            Action::Execute(_) => "on_fail".into(),
        };
        let notification =
            Notification { target, state: NotificationState::Pending, attempts: Vec::new() };
        Self { run: run.into(), position, notification, action }
    }

    pub fn is_pending(&self) -> bool {
        self.notification.state == NotificationState::Pending
    }

    pub(super) fn skip(&mut self, why: &str) {
        self.notification.state = NotificationState::Skipped;
        self.notification.attempts.push(Attempt { at: now_ms(), result: why.into() });
    }

    pub(super) fn start(self, coordinator: &Arc<Coordinator>) {
        let delivering = self.deliver(coordinator.clone());
        coordinator.triggers.aftermath.spawn(async move {
            if let Err(error) = delivering.await {
                tracing::error!("a notification could not be recorded: {error}");
            }
        });
    }

    async fn deliver(mut self, coordinator: Arc<Coordinator>) -> Result<(), Error> {
        let run = coordinator.get_run(&self.run).await?;
        let is_patient =
            matches!((&self.action, coordinator.mode), (Action::Post(_), Mode::Server));
        let most = if is_patient { PATIENT_ATTEMPTS } else { FEW_ATTEMPTS };
        let record = |delivery: &Self| {
            coordinator.write(TriggerWrite::Attempted(Box::new(delivery.clone())))
        };
        let mut pause = FIRST_PAUSE;
        while self.is_pending() {
            coordinator.store.lease.hold_or_halt().await;
            let cut_short = self.notification.attempts.pop_if(|last| last.result == RUNNING);
            let at = cut_short.as_ref().map_or_else(now_ms, |attempt| attempt.at);
            let outcome = match &self.action {
                // A second rollback could undo the first.
                _ if cut_short.is_some() => Outcome::Hopeless(
                    "the coordinator ended while it ran, so it is not repeated".into(),
                ),
                Action::Post(webhook) => webhook::post(webhook, &webhook::body(&run)).await,
                Action::Execute(on_fail) => {
                    let mut started = self.clone();
                    started.notification.attempts.push(Attempt { at, result: RUNNING.into() });
                    record(&started).await?;
                    command::execute(on_fail, &run).await
                }
            };
            let Notification { target, state, attempts } = &mut self.notification;
            let result;
            (*state, result) = match outcome {
                Outcome::Done(result) => (NotificationState::Done, result),
                Outcome::TryAgain(result) if attempts.len() + 1 < most => (*state, result),
                Outcome::TryAgain(result) | Outcome::Hopeless(result) => {
                    tracing::error!(run = run.id, "{target} is given up: {result}");
                    (NotificationState::Failed, result)
                }
            };
            attempts.push(Attempt { at, result });
            record(&self).await?;
            if self.is_pending() {
                tokio::time::sleep(pause).await;
                pause *= 2;
            }
        }
        Ok(())
    }
}
