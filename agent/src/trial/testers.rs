//! Runs testers, and is their way to the rest of the test.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use insitu_model::{Address, Verdict};
use insitu_proto::{
    from_json, to_json,
    v1::{Mail, Named, Progress, Refusal, RunTester, from_agent::Message},
};
use insitu_tester::Job;
use parking_lot::Mutex;
use tokio::{runtime::Runtime, sync::watch};

use super::{Trial, orders::lay_out};
use crate::Agent;

const CACHE: &str = "cache";
const LONGEST_COMPILE: Duration = Duration::from_secs(30 * 60);
const PROGRESS_EVERY: Duration = Duration::from_millis(200);
/// Low enough to give way to business, yet not so low that a busy node spoils a step's timing.
const NICENESS: i32 = 10;

/// Steps that run inside the agent have threads of their own, which can be made polite while the
/// agent's reports and undoing stay prompt.
static LOW_PRIORITY: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 8))
        .thread_name("tester")
        .on_thread_start(|| {
            // It fails only if the thread is already nicer.
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        })
        .enable_all()
        .build()
});

/// All of a trial's mail, so that a part that starts late misses none.
#[derive(Default)]
pub(super) struct Mailboxes(watch::Sender<Vec<Mail>>);

struct Host {
    agent: Arc<Agent>,
    trial: Arc<Trial>,
    part: u32,
    mail: watch::Receiver<Vec<Mail>>,
    mail_read: Mutex<usize>,
    last_progress: Mutex<Option<Instant>>,
}

impl Trial {
    pub fn deliver(&self, mail: Mail) {
        self.state.lock().mail.0.send_modify(|all| all.push(mail));
    }

    pub(super) async fn compile(&self, agent: &Agent, order: RunTester) -> Result<(), Refusal> {
        let compiling = async {
            let (test, folder) =
                (from_json(&order.test_json)?, lay_out(agent, self, order.files).await?);
            let cache = agent.home.path().join(CACHE);
            let compiled = insitu_tester::compile(&test, &folder, &cache, order.memory_limit);
            let in_time = tokio::time::timeout(LONGEST_COMPILE, compiled).await;
            in_time
                .map_err(|_| Refusal::inconc("the test did not compile within 30 minutes"))?
                .map_err(Refusal::error)
        };
        let halted = || {
            Err(Refusal::inconc(self.state.lock().halted_because.as_deref().unwrap_or_default()))
        };
        self.halt.run_until_cancelled(compiling).await.unwrap_or_else(halted)
    }

    /// Returns the outcome as JSON.
    pub(super) async fn run_tester(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        part: u32,
        order: RunTester,
    ) -> Result<Vec<u8>, Refusal> {
        let time_is_up =
            tokio::time::sleep(order.time_limit_us.map_or(Duration::MAX, Duration::from_micros));
        let halted_because = || self.state.lock().halted_because.clone();
        if let Some(reason) = halted_because() {
            return Err(Refusal::inconc(reason));
        }
        let test: Arc<insitu_model::Test> = from_json(&order.test_json)?;
        for path in test.files() {
            insitu_state::stays_inside(path).map_err(Refusal::error)?;
        }
        let mut folder = None;
        if !test.files().is_empty() {
            folder = self
                .halt
                .run_until_cancelled(lay_out(agent, self, order.files))
                .await
                .transpose()?;
        }
        let job = Job {
            test,
            folder,
            part: order.part,
            token: self.token.clone(),
            targets: order.targets.into_iter().map(Named::parse).collect::<Result<_, _>>()?,
            memory_limit: order.memory_limit,
            meter: self.meter(part),
            cache: agent.home.path().join(CACHE),
            baseline: order.baseline.into_iter().collect(),
        };
        let host = Host {
            agent: agent.clone(),
            trial: self.clone(),
            part,
            mail: self.state.lock().mail.0.subscribe(),
            mail_read: Mutex::new(0),
            last_progress: Mutex::new(None),
        };
        let runtime = LOW_PRIORITY.as_ref().map_err(Refusal::error)?;
        let mut running = runtime.spawn(insitu_tester::run(job, Arc::new(host), self.halt.clone()));
        let ended = tokio::select! {
            ended = &mut running => ended,
            () = time_is_up => {
                self.halt_testers("the test would outlast a hold: shorten the test, or raise `max_hold`".into());
                running.await
            }
        };
        let mut outcome = ended.map_err(Refusal::error)?;
        if outcome.verdict == Verdict::Inconc {
            outcome.reason = halted_because().or(outcome.reason);
        }
        Ok(to_json(&outcome)?)
    }
}

impl insitu_tester::Host for Host {
    fn entrance(
        &self,
        target: &Address,
    ) -> BoxFuture<'_, Result<Address, insitu_tester::HostError>> {
        let target = target.clone();
        async move { self.trial.isolation.entrance(&target).await.map_err(Into::into) }.boxed()
    }

    fn step_started(&self, step: usize, describe: &dyn Fn() -> String) {
        let mut last = self.last_progress.lock();
        if last.is_none_or(|last| last.elapsed() >= PROGRESS_EVERY) {
            *last = Some(Instant::now());
            let doing = format!("step {}: {}", step + 1, describe());
            self.agent.send(Message::Progress(Progress {
                token: self.trial.token.clone(),
                doing,
                alert: false,
            }));
        }
    }

    fn send(&self, body: Vec<u8>) {
        self.agent.send(Message::Mail(Mail {
            token: self.trial.token.clone(),
            from_part: self.part,
            body,
        }));
    }

    fn receive(&self) -> BoxFuture<'_, Vec<u8>> {
        let mut mail = self.mail.clone();
        async move {
            loop {
                if let Some(body) = self.next_unread(&mail.borrow_and_update()) {
                    return body;
                }
                // The trial owns the sender, and this host owns the trial.
                let _ = mail.changed().await;
            }
        }
        .boxed()
    }
}

impl Host {
    fn next_unread(&self, all: &[Mail]) -> Option<Vec<u8>> {
        let mut read = self.mail_read.lock();
        let (index, mail) =
            all.iter().enumerate().skip(*read).find(|(_, mail)| mail.from_part != self.part)?;
        *read = index + 1;
        Some(mail.body.clone())
    }
}
