//! The trials that are running. What a node may send or fetch in a trial's name derives from its value.

use std::sync::Arc;

use insitu_model::Token;
use insitu_proto::v1::{Mail, Progress, to_agent::Message};
use insitu_trial::Trial;

use super::{Registry, State};

pub(super) struct RunningTrial {
    trial: Arc<Trial>,
    on_progress: Box<dyn Fn(Progress) + Send>,
}

/// Dropping this lets the agents forget the trial, so keep it until the result is stored.
pub(crate) struct Enrolment {
    registry: Arc<Registry>,
    pub trial: Arc<Trial>,
}

impl Registry {
    pub fn enrol(
        self: &Arc<Self>,
        trial: Arc<Trial>,
        on_progress: impl Fn(Progress) + Send + 'static,
    ) -> Enrolment {
        let running = RunningTrial { trial: trial.clone(), on_progress: Box::new(on_progress) };
        self.state.lock().trials.insert(trial.token.clone(), running);
        Enrolment { registry: self.clone(), trial }
    }

    pub fn trial(&self, token: &Token) -> Option<Arc<Trial>> {
        self.state.lock().trials.get(token).map(|running| running.trial.clone())
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        let mut state = self.registry.state.lock();
        state.trials.remove(&self.trial.token);
        for name in self.trial.nodes() {
            if let Some(node) = state.nodes.get_mut(name) {
                node.forget(self.trial.token.as_str());
            }
        }
    }
}

impl State {
    /// A node may write only as a part that runs on it.
    pub(super) fn relay(&self, from: &str, mail: &Mail) {
        let trial = self.trials.get(&mail.token.as_str().into()).map(|running| &running.trial);
        if let Some(trial) = trial.filter(|trial| trial.runs_on(mail.from_part as usize, from)) {
            let nodes = trial.nodes().into_iter().filter_map(|name| self.nodes.get(name));
            nodes.for_each(|node| node.send(Message::Mail(mail.clone())));
        }
    }

    pub(super) fn report(&self, from: &str, progress: Progress) {
        if let Some(running) = self
            .trials
            .get(&progress.token.as_str().into())
            .filter(|it| it.trial.nodes().contains(from))
        {
            (running.on_progress)(progress);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use futures_util::FutureExt;
    use insitu_model::{Part, PlannedTest, Role};
    use insitu_proto::v1::{Empty, Hello, Reply, from_agent::Message, reply::Answer, to_agent};
    use insitu_trial::Order;

    use super::*;

    #[test]
    fn a_node_is_heard_only_for_its_own_share_of_a_trial() {
        let registry = Arc::new(Registry::fleet());
        let hello = |node: &str| Hello {
            node: node.into(),
            wire_version: insitu_proto::WIRE_VERSION,
            ..Hello::default()
        };
        let [(own, mut inbox), (partner, _), (outsider, _)] =
            ["own", "partner", "outsider"].map(|node| registry.attach(hello(node)).unwrap());
        let part = |node: &str| Part {
            seal: None,
            role: Role::Tester,
            node: node.into(),
            needs: Default::default(),
            learned: vec![],
        };
        let test =
            PlannedTest { parts: vec![part("own"), part("partner")], ..PlannedTest::default() };
        let trial = Arc::new(Trial::new("trial".into(), test, |_| Vec::new()));
        let (tell, told) = channel();
        let _enrolment = registry.enrol(trial.clone(), move |doing| tell.send(doing).unwrap());
        let mut answer = registry.order("own", &trial.token, &Order::Prepare).unwrap().boxed();
        let mut received = || Vec::from_iter(std::iter::from_fn(|| inbox.try_recv().ok()?.message));
        let Some(to_agent::Message::Order(order)) = received().pop() else { panic!("no order") };

        let reply =
            || Message::Reply(Reply { call: order.call, answer: Some(Answer::Done(Empty {})) });
        let mail = || Message::Mail(Mail { token: "trial".into(), from_part: 0, body: Vec::new() });
        let progress =
            || Message::Progress(Progress { token: "trial".into(), ..Progress::default() });
        for (session, message) in
            [(&partner, reply()), (&partner, mail()), (&outsider, mail()), (&outsider, progress())]
        {
            registry.receive(session, Some(message));
        }
        assert_eq!((received().len(), told.try_iter().count()), (0, 0));
        assert!((&mut answer).now_or_never().is_none());
        for message in [reply(), mail(), progress()] {
            registry.receive(&own, Some(message));
        }
        assert_eq!((received().len(), told.try_iter().count()), (1, 1));
        assert!(answer.now_or_never().is_some());
    }
}
