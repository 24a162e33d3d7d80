//! What follows from the verdict of a triggered run.

use std::sync::Arc;

use indexmap::IndexSet;
use insitu_model::{Change, OnFail, Run, RunId, Selection, System, Verdict, Webhook};
use insitu_store::{Delivery, DeliveryAction, TriggerWrite};
use serde::{Deserialize, Serialize};

use super::{
    context::Context,
    delivery,
    outline::{Difference, Outline},
};
use crate::Error;

/// What a system's triggered runs have shown so far.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Baseline {
    /// The last applied file that passed.
    pub(super) passed: Option<Outline>,
    /// Components that a watch or a call reported as changed, and that have not passed since.
    owed: IndexSet<String>,
    owes_everything: bool,
    /// `on_fail` has run, and nothing has passed since.
    rolled_back: bool,
}

/// When a failure runs `on_fail`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Rollback {
    Always,
    /// The change may be the last rollback itself, and undoing that would never end.
    UnlessJustDone,
    Never,
}

/// Stored before the run starts, so that a restarted coordinator can settle it too.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settlement {
    pub system: String,
    /// The number of its last trigger.
    pub(super) last: u64,
    /// The state that has passed if the run does.
    pub(super) outline: Option<Outline>,
    /// Absent for a canary, whose verdict says nothing about what is live.
    pub(super) tested: Option<Selection>,
    /// What is owed if the run does not pass.
    pub(super) reported: Selection,
    pub(super) webhooks: Vec<Webhook>,
    pub(super) on_fail: Option<OnFail>,
    pub(super) rollback: Rollback,
}

impl Baseline {
    pub(super) fn owes(&self, component: &str) -> bool {
        self.owed.contains(component)
    }

    /// What an apply must retest although the file does not show it.
    pub(super) fn unpassed(&self, system: &System) -> Difference {
        let mut unpassed = Difference::default();
        let owed = self.owed.iter().filter(|name| system.components.contains_key(*name));
        unpassed.selection.changed = owed.cloned().collect();
        unpassed.selection.everything = self.owes_everything;
        let names = unpassed.selection.changed.iter().map(String::as_str);
        let names = names.chain(self.owes_everything.then_some("everything"));
        unpassed.changes =
            names.map(|name| Change::new(name, "its last change has not passed")).collect();
        unpassed
    }

    pub(super) fn settled(
        &self,
        system: &str,
        deliveries: Vec<Delivery>,
    ) -> Result<TriggerWrite, Error> {
        Ok(TriggerWrite::Settled {
            system: system.into(),
            baseline: serde_json::to_string(self)?,
            deliveries,
        })
    }

    fn update(&mut self, settlement: &Settlement, run: &Run) {
        let Some(tested) = &settlement.tested else { return };
        // What a reviewer left out has not passed.
        if run.verdict != Some(Verdict::Pass) || !run.left_out.is_empty() {
            let Selection { changed, new_instances, everything, .. } = &settlement.reported;
            self.owed.extend(changed.iter().chain(new_instances.keys()).cloned());
            self.owes_everything |= everything;
            return;
        }
        let changed: IndexSet<_> = tested.changed.iter().collect();
        self.owed.retain(|name| {
            !changed.contains(name) && (!tested.everything || run.untested.contains(name))
        });
        self.owes_everything &= !tested.everything;
        // A pass elsewhere must not arm `on_fail` against its own rollback.
        self.rolled_back &= !self.owed.is_empty();
        self.passed = settlement.outline.clone().or(self.passed.take());
    }
}

impl Settlement {
    /// Waits for the run to end, stores what follows, and starts its deliveries.
    pub(super) async fn settle(&self, context: &Arc<Context>, id: RunId) -> Result<(), Error> {
        let deliveries = context.despite_outage(|| self.store_consequences(context, id)).await?;
        deliveries.into_iter().for_each(|pending| delivery::start(context, pending));
        Ok(())
    }

    async fn store_consequences(
        &self,
        context: &Context,
        id: RunId,
    ) -> Result<Vec<Delivery>, Error> {
        let run = context.scheduler.ended_run(id).await?;
        let verdict = run.verdict.unwrap_or_default();
        let mut baseline: Baseline = context.store.baseline(&self.system).await?;
        baseline.update(self, &run);

        let wanted = |webhook: &&Webhook| webhook.on.is_empty() || webhook.on.contains(&verdict);
        let webhooks = self.webhooks.iter().filter(wanted).cloned().map(DeliveryAction::Post);
        let mut deliveries: Vec<_> = webhooks
            .enumerate()
            .map(|(position, action)| delivery::pending(id, position, action))
            .collect();
        if let Some(on_fail) = self.on_fail.clone()
            && verdict == Verdict::Fail
            && self.rollback != Rollback::Never
        {
            let mut rollback =
                delivery::pending(id, deliveries.len(), DeliveryAction::Execute(on_fail));
            if baseline.rolled_back && self.rollback == Rollback::UnlessJustDone {
                delivery::skip(
                    &mut rollback,
                    "it has run, and nothing has passed since: this may be its own change",
                );
            }
            baseline.rolled_back = true;
            deliveries.push(rollback);
        }
        context.inbox.write(baseline.settled(&self.system, deliveries.clone())?).await?;
        Ok(deliveries)
    }
}
