//! Conducts one attempt at one test across its nodes: isolate, test, undo, judge.
//!
//! Each order has a fixed number within the trial, so a restarted coordinator that conducts it again
//! gets the same answers, and nothing happens twice.

mod isolate;
mod judge;
mod testers;

use std::sync::Arc;

use futures_util::future::join_all;
use indexmap::{IndexMap, IndexSet};
use insitu_model::{
    GateRole, GateUse, MEMORY, Needs, Outcome, PlannedTest, RunEvent, System, Verdict,
};
use insitu_proto::v1::{Evidence, Open, Progress, Refusal, Undo, order::Kind, reply::Answer};
pub(crate) use judge::Findings;

use crate::run::{Context, attempt::STOPPED};

pub(crate) struct Trial {
    context: Arc<Context>,
    test: PlannedTest,
    token: String,
    nodes: IndexSet<String>,
}

/// An answer of another kind than its order calls for.
fn unexpected(answer: &Answer) -> Refusal {
    Refusal::error(format!("an agent answered {answer:?}; run one version of insitu on all nodes"))
}

impl Trial {
    pub fn enrol(context: Arc<Context>, position: usize, test: PlannedTest, token: String) -> Self {
        let part_nodes = test.parts.iter().map(|part| &part.node);
        let nodes: IndexSet<_> =
            part_nodes.chain(test.gates.iter().map(|gate| &gate.node)).cloned().collect();
        let (live, webhooks) = (context.live.clone(), context.submission.system.notify.clone());
        let progress = move |Progress { doing, alert, .. }| {
            if alert {
                crate::triggers::alert(webhooks.iter().map(|webhook| &**webhook), &live.id, &doing);
                live.publish(RunEvent::Alert { text: doing });
            } else {
                live.publish(RunEvent::Progress { test: position, doing });
            }
        };
        let parts = test.parts.iter().map(|part| part.node.clone()).collect();
        context.coordinator.nodes.enrol(&token, nodes.iter().cloned().collect(), parts, progress);
        Self { context, test, token, nodes }
    }

    /// Tells the agents of the trial. Their answers are not awaited, as orders keep their order.
    pub fn open(&self) {
        let has_parts_apart = self.test.parts.len() > 1 && self.nodes.len() > 1;
        let has_parallel_parts = self.testers().nth(1).is_some();
        for node in &self.nodes {
            let runs_here = self.test.parts.iter().any(|part| part.node == *node);
            let keep_free = self.context.coordinator.nodes.limits(self.system(), node).keep_free;
            let open = Open {
                keep_free: keep_free
                    .iter()
                    .filter(|_| runs_here)
                    .map(|(name, amount)| (name.into(), amount))
                    .collect(),
                needs_coordinator: has_parts_apart
                    || has_parallel_parts
                    || self.holds().next().is_some(),
            };
            drop(self.order(node, 0, Kind::Open(open)));
        }
    }

    pub async fn conduct(&self) -> Findings {
        let isolated = tokio::select! {
            biased;
            reason = self.interruption() => Err(Refusal::inconc(reason)),
            isolated = self.isolate() => isolated,
        };
        let gate_was_busy = isolated.as_ref().is_err_and(|refusal| refusal.busy);
        let (outcome, witnesses) = match isolated {
            Ok(stage) => (self.run_testers(&stage).await, Some(stage.witnesses)),
            Err(refusal) => (refusal.into(), None),
        };
        let evidence = self.undo().await;
        let findings =
            judge::judge(self.system(), &self.test, outcome, witnesses.as_ref(), &evidence);
        Findings { gate_was_busy: gate_was_busy && findings.marks.is_empty(), ..findings }
    }

    /// Waits until an operator ends the test, and says how.
    async fn interruption(&self) -> String {
        tokio::select! {
            () = self.context.live.stop.cancelled() => STOPPED.into(),
            reason = self.context.coordinator.nodes.until_drained(&self.test.parts) => reason,
        }
    }

    /// Returns each node's evidence.
    async fn undo(&self) -> Vec<(&str, Evidence)> {
        let all_restored = self.holds().nth(1).is_some() && self.restore_in_step().await;
        join_all(self.nodes.iter().map(|node| async move {
            let broken =
                |refusal: Refusal| Evidence { broken: vec![refusal.reason], ..Evidence::default() };
            let evidence = match self.order(node, 0, Kind::Undo(Undo { all_restored })).await {
                Ok(Answer::Evidence(evidence)) => evidence,
                Ok(other) => broken(unexpected(&other)),
                Err(refusal) => broken(refusal),
            };
            (node.as_str(), evidence)
        }))
        .await
    }

    /// With several gates, none may release before all have drained the test and restored. Returns
    /// whether they all did. What went wrong if not is in the gate's report.
    async fn restore_in_step(&self) -> bool {
        let phase = |(number, gate): (usize, &GateUse), kind: fn(String) -> Kind| {
            self.order(&gate.node, number, kind(gate.address.to_string()))
        };
        join_all(self.holds().map(|hold| phase(hold, Kind::Revoke))).await;
        let mut by_component = IndexMap::<&str, Vec<_>>::new();
        self.holds().for_each(|hold| by_component.entry(&hold.1.component).or_default().push(hold));
        // Instances of one component may share what the command restores, so they go in turn.
        let restored = by_component.values().map(|instances| async {
            let mut all = true;
            for &hold in instances.iter() {
                all &= phase(hold, Kind::Restore).await.is_ok();
            }
            all
        });
        join_all(restored).await.into_iter().all(|restored| restored)
    }

    fn system(&self) -> &System {
        &self.context.submission.system
    }

    fn order(
        &self,
        node: &str,
        number: usize,
        kind: Kind,
    ) -> impl Future<Output = Result<Answer, Refusal>> + use<> {
        self.context.coordinator.nodes.order(node, &self.token, number, kind)
    }

    /// The gates that hold business traffic, callers first, with their positions among all gates.
    fn holds(&self) -> impl Iterator<Item = (usize, &GateUse)> {
        self.test.gates.iter().enumerate().filter(|(_, gate)| gate.role == GateRole::Admit)
    }

    /// A guess is no reason to end a program, so without a declared need the node's room is the limit.
    fn memory_limit(&self, declared: &Needs, node: &str) -> Option<u64> {
        declared
            .get(MEMORY)
            .or_else(|| self.context.coordinator.nodes.limits(self.system(), node).offered_memory)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.context.coordinator.nodes.forget(&self.token);
    }
}

/// Verdicts never improve, but a failure under broken isolation says nothing about the system.
fn distrust(outcome: &mut Outcome, reason: String) {
    if outcome.verdict != Verdict::Error {
        (outcome.verdict, outcome.reason) = (Verdict::Inconc, Some(reason));
        outcome.failures.clear();
    }
}
