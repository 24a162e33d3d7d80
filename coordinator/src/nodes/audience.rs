//! The nodes of one trial, and what each of them may say and fetch in its name.

use std::collections::{HashMap, HashSet};

use insitu_proto::v1::{Progress, order::Kind};

use super::Nodes;

pub(super) struct Audience {
    pub nodes: Vec<String>,
    /// The node of each of the test's parts.
    pub parts: Vec<String>,
    pub progress: Box<dyn Fn(Progress) + Send>,
    /// By node, the hashes of the files in its orders.
    pub files: HashMap<String, HashSet<String>>,
}

impl Audience {
    pub fn has(&self, node: &str) -> bool {
        self.nodes.iter().any(|name| name == node)
    }

    pub fn runs_on(&self, part: u32, node: &str) -> bool {
        self.parts.get(part as usize).is_some_and(|name| name == node)
    }

    pub fn note_order(&mut self, node: &str, kind: &Kind) {
        let files = match kind {
            Kind::RunTester(order) => &order.files,
            Kind::StartCopy(order) => &order.files,
            _ => return,
        };
        self.files
            .entry(node.into())
            .or_default()
            .extend(files.iter().map(|file| file.hash.clone()));
    }
}

impl Nodes {
    pub fn is_in_trial(&self, token: &str, node: &str) -> bool {
        self.0.state.lock().trials.get(token).is_some_and(|audience| audience.has(node))
    }

    pub fn was_sent_for(&self, token: &str, node: &str, hash: &str) -> bool {
        let state = self.0.state.lock();
        let files = state.trials.get(token).and_then(|audience| audience.files.get(node));
        files.is_some_and(|files| files.contains(hash))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use futures_util::FutureExt;
    use insitu_proto::v1::{
        Empty, File, Hello, Mail, Reply, RunTester, from_agent::Message, reply::Answer, to_agent,
    };

    use super::*;

    #[test]
    fn a_node_is_heard_and_served_only_for_its_own_share_of_a_trial() {
        let nodes = Nodes::new(crate::Mode::Embedded);
        let [(own, mut inbox), (partner, _), (outsider, _)] = ["own", "partner", "outsider"]
            .map(|node| nodes.attach(Hello { node: node.into(), ..Hello::default() }).unwrap());
        let (parts, (tell, told)) = (vec!["own".to_owned(), "partner".into()], channel());
        nodes.enrol("trial", parts.clone(), parts, move |doing| tell.send(doing).unwrap());
        let files = vec![File { hash: "hash".into(), ..File::default() }];
        let mut answer = nodes
            .order("own", "trial", 0, Kind::RunTester(RunTester { files, ..RunTester::default() }))
            .boxed();
        let mut received = || Vec::from_iter(std::iter::from_fn(|| inbox.try_recv().ok()?.message));
        let Some(to_agent::Message::Order(order)) = received().pop() else { panic!("no order") };

        let reply =
            || Message::Reply(Reply { call: order.call, answer: Some(Answer::Done(Empty {})) });
        let mail = || Message::Mail(Mail { token: "trial".into(), from_part: 0, body: Vec::new() });
        let progress = || {
            Message::Progress(Progress { token: "trial".into(), doing: "x".into(), alert: false })
        };
        for (session, message) in
            [(&partner, reply()), (&partner, mail()), (&outsider, mail()), (&outsider, progress())]
        {
            nodes.receive(session, Some(message));
        }
        assert_eq!((received().len(), told.try_iter().count()), (0, 0));
        assert!((&mut answer).now_or_never().is_none());
        for message in [reply(), mail(), progress()] {
            nodes.receive(&own, Some(message));
        }
        assert_eq!((received().len(), told.try_iter().count()), (1, 1));
        assert!(answer.now_or_never().is_some());
        assert_eq!(
            ["own", "partner"].map(|node| nodes.was_sent_for("trial", node, "hash")),
            [true, false]
        );
    }
}
