//! Notices that a request of the test has lost its tag, stops the test and tells the coordinator.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use insitu_model::{Address, GateView, Loss, TrafficCounts};
use insitu_proto::v1::{Progress, from_agent::Message};
use insitu_trial::TagLoss;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::RunningShare;
use crate::Agent;

/// During a write that takes longer, a business write at an idle gate is too likely to be chance.
const LONGEST_TELLING_WRITE: Duration = Duration::from_secs(1);

impl RunningShare {
    /// What the gate of each component has seen of the token. Absent where it does not answer.
    pub(super) async fn views(&self, gates: Vec<(String, Address)>) -> Vec<Option<GateView>> {
        let view = async |(component, address): (String, Address)| {
            insitu_isolation::view(&component, address.uri(), self.token.as_str()).await
        };
        join_all(gates.into_iter().map(view)).await
    }

    fn report_loss(&self, agent: &Agent, loss: TagLoss) {
        let loss_json = serde_json::to_vec(&loss).unwrap_or_default();
        let token = (&self.token).into();
        agent.send(Message::Progress(Progress { token, loss_json, ..Progress::default() }));
        self.state.lock().losses.push(loss);
        self.halt_for_loss();
    }

    fn halt_for_loss(&self) {
        self.state.lock().orders.halt("the test lost its tag");
        self.halt.cancel();
    }

    /// What the gate of `component` is to cancel when it stops an untagged request of the test.
    pub(super) fn on_stopped(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        component: &str,
    ) -> CancellationToken {
        let (stopped, loss) =
            (CancellationToken::new(), TagLoss { at: component.into(), loss: Loss::Stopped });
        let (share, agent) = (Arc::downgrade(self), agent.clone());
        let waiting =
            self.undone.clone().run_until_cancelled_owned(stopped.clone().cancelled_owned());
        tokio::spawn(async move {
            if let Some(share) = waiting.await.and_then(|()| share.upgrade()) {
                share.report_loss(&agent, loss);
            }
        });
        stopped
    }
}

/// Stops a test whose unmarked write may have leaked: a gate that has had no business write for long
/// gets an untagged one meanwhile, which has the test's values or comes with no tagged request.
pub(super) struct LeakWatch {
    /// The gates that are still idle, with their components.
    gates: Mutex<Vec<(String, Address)>>,
}

pub(super) struct Before {
    at: Instant,
    gates: Vec<(String, Address, TrafficCounts)>,
}

impl LeakWatch {
    pub fn new(gates: Vec<(String, Address)>) -> Self {
        Self { gates: gates.into() }
    }

    /// Absent if no gate can tell.
    pub async fn before_write(&self, share: &RunningShare) -> Option<Before> {
        let all = self.gates.lock().clone();
        let views = share.views(all.clone()).await;
        let is_idle = |component: &String| {
            let mut own = all.iter().zip(&views).filter(|((name, _), _)| name == component);
            own.all(|(_, view)| view.is_some_and(|view| view.is_idle))
        };
        self.gates.lock().retain(|(component, _)| is_idle(component));
        let idle = all.iter().zip(&views).filter(|((component, _), _)| is_idle(component));
        let gates: Vec<_> = idle
            .filter_map(|((component, address), view)| {
                Some((component.clone(), address.clone(), (*view)?.counts))
            })
            .collect();
        (!gates.is_empty()).then(|| Before { at: Instant::now(), gates })
    }
}

impl Before {
    pub async fn after_write(self, share: &RunningShare, agent: &Agent) {
        if self.at.elapsed() > LONGEST_TELLING_WRITE {
            return;
        }
        let views = share
            .views(self.gates.iter().map(|(name, at, _)| (name.clone(), at.clone())).collect())
            .await;
        let changes =
            || self.gates.iter().zip(&views).map(|((name, _, before), view)| (name, before, view));
        let saw_tag = |component: &String| {
            let mut own = changes().filter(|(name, ..)| *name == component);
            own.any(|(_, before, view)| view.is_none_or(|view| view.counts.tagged != before.tagged))
        };
        let leaked = changes().find(|(.., view)| view.is_some_and(|it| it.counts.leaked > 0));
        let coincided = changes().find(|(component, before, view)| {
            view.is_some_and(|view| view.counts.untagged > before.untagged) && !saw_tag(component)
        });
        if let Some((component, ..)) = leaked {
            share.report_loss(agent, TagLoss { at: component.clone(), loss: Loss::Leaked });
        } else if let Some((component, ..)) = coincided {
            share.state.lock().coincidences.push(component.clone());
            share.halt_for_loss();
        } else {
            return;
        }
        // The tester sees that it is halted before it takes another step.
        tokio::task::yield_now().await;
    }
}
