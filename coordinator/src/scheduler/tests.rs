//! Dispatch and recovery, on a real store, with the test in the agents' place.

use insitu_model::{AgreedTest, Outcome, Selection, Technique, Verdict};
use insitu_proto::v1::{
    Hello, Reading, Reply, ToAgent, from_agent, order::Kind, reply, to_agent::Message,
};
use insitu_store::SERVER;
use insitu_trial::{Answer, Order};
use serde_json::json;
use tokio::{runtime::Runtime, sync::mpsc::UnboundedReceiver};

use super::*;
use crate::registry::Session;

/// One life of a coordinator, with agents on the nodes `a` and `b`.
struct Leader {
    scheduler: Scheduler,
    agents: [(Session, UnboundedReceiver<ToAgent>); 2],
}

/// An order that an agent has yet to answer.
struct Received {
    agent: usize,
    call: u64,
    order: Order,
}

impl Leader {
    async fn start(home: &tempfile::TempDir) -> Self {
        let home = Home::at(home.path()).unwrap();
        let store = Store::prepare(&home, None, SERVER).await.unwrap();
        let registry = Arc::new(Registry::fleet());
        let settings = Settings {
            store_patience: Duration::ZERO,
            takes_reviews: true,
            sees_all_writers: true,
        };
        let scheduler = Scheduler::new(home, store.into(), registry.clone(), settings);
        scheduler.recover().await.unwrap();
        let room = [("cpu".to_owned(), 4000), ("memory".to_owned(), 1 << 34)];
        let reading =
            Some(Reading { total: room.clone().into(), free: room.into(), on_mains: true });
        let hello = Hello { reading, wire_version: insitu_proto::WIRE_VERSION, ..Hello::default() };
        let agents = ["a", "b"]
            .map(|node| registry.attach(Hello { node: node.into(), ..hello.clone() }).unwrap());
        Self { scheduler, agents }
    }

    /// Two tests that write to one component on the node `a`, and so take turns.
    async fn run(&self, selection: Selection) -> RunId {
        let test =
            json!({ "covers": ["web"], "steps": [{ "http": { "method": "POST", "path": "/" } }] });
        let system = json!({
            "components": { "web": { "node": "a", "address": "http://127.0.0.1:1", "test_aware": true } },
            "tests": { "first": test, "second": test },
        });
        let [system_json, selection_json] =
            [system, json!(selection)].map(|it| it.to_string().into_bytes());
        let wire = v1::Submission { system_json, selection_json, ..v1::Submission::default() };
        self.scheduler.start(wire, Origin::default()).await.unwrap()
    }

    async fn next_order(&mut self) -> Received {
        loop {
            let [(_, a), (_, b)] = &mut self.agents;
            let (agent, sent) =
                tokio::select! { sent = a.recv() => (0, sent), sent = b.recv() => (1, sent) };
            if let Some(Message::Order(v1::Order {
                call, kind: Some(Kind::OrderJson(json)), ..
            })) = sent.unwrap().message
            {
                let received =
                    Received { agent, call, order: serde_json::from_slice(&json).unwrap() };
                if received.order != Order::Probe {
                    return received;
                }
                let echo = insitu_model::Echo { is_echoed: true, ..Default::default() };
                self.answer(&received, Answer::Probed(Ok(vec![echo])));
            }
        }
    }

    fn answer(&self, Received { agent, call, .. }: &Received, answer: Answer) {
        let answer = Some(reply::Answer::AnswerJson(serde_json::to_vec(&answer).unwrap()));
        let reply = from_agent::Message::Reply(Reply { call: *call, answer });
        self.scheduler.0.registry.receive(&self.agents[*agent].0, Some(reply));
    }

    /// Answers for a tester, and for the undoing that follows.
    async fn end_trial(&mut self, tester: &Received, answer: Answer) {
        self.answer(tester, answer);
        loop {
            let next = self.next_order().await;
            if matches!(next.order, Order::Undo { .. }) {
                return self.answer(&next, Answer::Undone(Default::default()));
            }
        }
    }

    /// Where the run, as it stands, shows its tests.
    async fn nodes(&self, run: RunId) -> Vec<String> {
        let tests = self.scheduler.run(run).await.unwrap().tests.into_iter();
        tests.filter_map(|test| test.node).collect()
    }

    async fn results(&self, run: RunId) -> Vec<(Verdict, String)> {
        let tests = self.scheduler.ended_run(run).await.unwrap().tests.into_iter();
        tests.map(|test| (test.outcome.verdict, test.node.unwrap())).collect()
    }
}

fn pass() -> Answer {
    Answer::Tested(Outcome { verdict: Verdict::Pass, ..Outcome::default() }.into())
}

/// The coordinator's tasks end with the runtime, as in a crash.
fn one_life<T>(home: &tempfile::TempDir, life: impl AsyncFnOnce(Leader) -> T) -> T {
    let living = async {
        tokio::time::timeout(Duration::from_secs(90), life(Leader::start(home).await)).await
    };
    Runtime::new().unwrap().block_on(living).unwrap()
}

#[test]
fn a_test_that_a_drain_has_moved_is_collected_where_it_ran() {
    let home = tempfile::tempdir().unwrap();
    let run = one_life(&home, async |mut leader| {
        let run = leader.run(Selection::default()).await;
        let first = leader.next_order().await;
        leader.scheduler.0.registry.set_drained("a", true);
        leader.end_trial(&first, pass()).await;
        assert_eq!([first.agent, leader.next_order().await.agent], [0, 1]);
        assert_eq!(leader.nodes(run).await, ["a", "b"]);
        run
    });
    one_life(&home, async |mut leader| {
        assert_eq!(leader.nodes(run).await, ["a", "b"]);
        let second = leader.next_order().await;
        assert_eq!((second.agent, &second.order), (1, &Order::Collect(0)));
        leader.end_trial(&second, pass()).await;
        assert_eq!(
            leader.results(run).await,
            [(Verdict::Pass, "a".into()), (Verdict::Pass, "b".into())]
        );
    });
}

#[test]
fn a_test_that_a_plan_file_pins_is_not_moved() {
    one_life(&tempfile::tempdir().unwrap(), async |mut leader| {
        let pinned = |name: &str| AgreedTest {
            name: name.into(),
            node: Some("a".into()),
            isolation: [("web".into(), Technique::Tag)].into(),
            ..AgreedTest::default()
        };
        let agreed = Some(vec![pinned("first"), pinned("second")]);
        let run = leader.run(Selection { agreed, ..Selection::default() }).await;
        let first = leader.next_order().await;
        leader.scheduler.0.registry.set_drained("a", true);
        leader.end_trial(&first, pass()).await;
        assert_eq!(
            leader.results(run).await,
            [(Verdict::Pass, "a".into()), (Verdict::Inconc, "a".into())]
        );
    });
}

#[test]
fn after_a_restart_a_test_runs_again_only_if_its_agent_says_that_it_never_started() {
    let unknown = Answer::Refused(insitu_trial::Refusal::unknown_trial("a"));
    for (answer, trials, verdict) in
        [(Answer::NotStarted("no".into()), 2, Verdict::Pass), (unknown, 1, Verdict::Inconc)]
    {
        let home = tempfile::tempdir().unwrap();
        let run = one_life(&home, async |mut leader| {
            (leader.run(Selection::default()).await, leader.next_order().await).0
        });
        one_life(&home, async |mut leader| {
            let collect = leader.next_order().await;
            leader.end_trial(&collect, answer).await;
            for _ in 0..trials {
                let tester = leader.next_order().await;
                assert!(matches!(tester.order, Order::Run { .. }));
                leader.end_trial(&tester, pass()).await;
            }
            assert_eq!(
                leader.results(run).await,
                [(verdict, "a".into()), (Verdict::Pass, "a".into())]
            );
        });
    }
}
