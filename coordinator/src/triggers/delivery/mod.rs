//! Webhooks and the `on_fail` command: tried until they succeed, with each attempt recorded.

mod command;

use std::{sync::Arc, time::Duration};

use insitu_model::{Attempt, Notification, NotificationState, RunId};
use insitu_state::now_ms;
use insitu_store::{Delivery, DeliveryAction, TriggerWrite};

use super::context::Context;
use crate::{
    Error,
    webhook::{self, Outcome},
};

const COMMAND_ATTEMPTS: usize = 3;
const RUNNING: &str = "running";

pub(super) fn pending(run: RunId, position: usize, action: DeliveryAction) -> Delivery {
    let target = match &action {
        DeliveryAction::Post(webhook) => webhook::origin(webhook),
        DeliveryAction::Execute(_) => "on_fail".into(),
    };
    let notification =
        Notification { target, state: NotificationState::Pending, attempts: Vec::new() };
    Delivery { run, position, notification, action }
}

pub(super) fn skip(delivery: &mut Delivery, why: &str) {
    delivery.notification.state = NotificationState::Skipped;
    delivery.notification.attempts.push(Attempt { at: now_ms(), result: why.into() });
}

pub(super) fn start(context: &Arc<Context>, delivery: Delivery) {
    let delivering = deliver(context.clone(), delivery);
    context.tasks.spawn(async move {
        if let Err(error) = delivering.await {
            tracing::error!("a notification could not be recorded: {error}");
        }
    });
}

async fn record(context: &Context, delivery: &Delivery) -> Result<(), Error> {
    context
        .despite_outage(|| context.inbox.write(TriggerWrite::Attempted(delivery.clone().into())))
        .await
}

async fn deliver(context: Arc<Context>, mut delivery: Delivery) -> Result<(), Error> {
    let run = context.despite_outage(|| context.scheduler.run(delivery.run)).await?;
    let most = match delivery.action {
        DeliveryAction::Post(_) => context.settings.webhook_attempts,
        DeliveryAction::Execute(_) => COMMAND_ATTEMPTS,
    };
    // An earlier coordinator may have ended during a pause.
    let last = delivery.notification.attempts.last();
    let mut waited = last.map(|last| Duration::from_millis(now_ms().saturating_sub(last.at)));
    while delivery.is_pending() {
        if let Some(last) = delivery.notification.attempts.len().checked_sub(1) {
            let pause = webhook::pause_after(last);
            tokio::time::sleep(pause.saturating_sub(waited.take().unwrap_or_default())).await;
        }
        context.store.lease.hold_or_halt().await;
        let cut_short = delivery.notification.attempts.pop_if(|last| last.result == RUNNING);
        let at = cut_short.as_ref().map_or_else(now_ms, |attempt| attempt.at);
        let outcome = match &delivery.action {
            // A second rollback could undo the first.
            _ if cut_short.is_some() => {
                Outcome::GiveUp("the coordinator ended while it ran, so it is not repeated".into())
            }
            DeliveryAction::Post(webhook) => webhook::post(webhook, &webhook::body(&run)).await,
            DeliveryAction::Execute(on_fail) => {
                let mut started = delivery.clone();
                started.notification.attempts.push(Attempt { at, result: RUNNING.into() });
                record(&context, &started).await?;
                command::execute(on_fail, &run).await
            }
        };
        let Notification { target, state, attempts } = &mut delivery.notification;
        let result;
        (*state, result) = match outcome {
            Outcome::Done(result) => (NotificationState::Done, result),
            Outcome::TryAgain(result) if attempts.len() + 1 < most => (*state, result),
            Outcome::TryAgain(result) | Outcome::GiveUp(result) => {
                tracing::error!(run = %run.id, "{target} is given up: {result}");
                (NotificationState::Failed, result)
            }
        };
        attempts.push(Attempt { at, result });
        record(&context, &delivery).await?;
    }
    Ok(())
}
