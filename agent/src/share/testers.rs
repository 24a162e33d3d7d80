//! Runs testers, and passes on their mail and progress.

use std::{
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use insitu_isolation::{Outputs, ProgramOrder, Purpose, Seal};
use insitu_model::{Address, Outcome, Test, Verdict};
use insitu_process::{Child, Spec};
use insitu_proto::v1::{Mail, Progress, from_agent::Message};
use insitu_tester::Job;
use insitu_trial::{Answer, ProbeShare, Refusal, Target, TesterShare};
use parking_lot::Mutex;
use tokio::{runtime::Runtime, sync::watch, time::timeout};

use super::{RunningShare, losses::LeakWatch, orders::not_in_share, stalls::StallWatch};
use crate::Agent;

const CACHE: &str = "cache";
const LONGEST_COMPILE: Duration = Duration::from_secs(30 * 60);
const PROGRESS_EVERY: Duration = Duration::from_millis(200);
/// Low enough to give way to business, yet not so low that a busy node spoils a step's timing.
const NICENESS: i32 = 10;

/// Steps that run inside the agent have threads of their own, which run at low priority
/// while the agent's reports and undoing stay prompt.
static LOW_PRIORITY: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 8))
        .thread_name("tester")
        .on_thread_start(yield_to_business)
        .enable_all()
        .build()
});

/// Lowers this thread's priority.
pub(crate) fn yield_to_business() {
    // It fails only if the thread is already nicer.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
}

struct Host {
    agent: Arc<Agent>,
    share: Arc<RunningShare>,
    part: u32,
    mail: watch::Receiver<Vec<Mail>>,
    mail_read: Mutex<usize>,
    last_progress: Mutex<Option<Instant>>,
    leak_watch: LeakWatch,
    stall_watch: StallWatch,
    seal: Option<Seal>,
}

impl RunningShare {
    /// A compiler may use all the memory that the node offers: `needs` describes the test itself.
    pub(super) async fn compile(&self, agent: &Agent, tester: &TesterShare) -> Result<(), Refusal> {
        if !tester.test.needs_compiling() {
            return Ok(());
        }
        let compiling = async {
            let folder = self.lay_out(agent, tester.files.clone()).await?;
            let (cache, memory) = (agent.home.path().join(CACHE), self.share.limits.offered_memory);
            let compiled = insitu_tester::compile(&tester.test, &folder, &cache, memory);
            let late = |_| Refusal::inconc("the test did not compile within 30 minutes");
            timeout(LONGEST_COMPILE, compiled).await.map_err(late)?.map_err(Refusal::error)
        };
        let halted = || Err(Refusal::inconc(self.halted_because().unwrap_or_default()));
        self.halt.run_until_cancelled(compiling).await.unwrap_or_else(halted)
    }

    pub(super) async fn run_tester(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        part: usize,
        time_limit: Option<Duration>,
    ) -> Result<Answer, Refusal> {
        let time_is_up = tokio::time::sleep(time_limit.unwrap_or(Duration::MAX));
        let Some(job) = self.halt.run_until_cancelled(self.sealed_job(agent, part)).await else {
            return Ok(Answer::NotStarted(self.halted_because().unwrap_or_default()));
        };
        let ((job, seal), runtime) = (job?, LOW_PRIORITY.as_ref().map_err(Refusal::error)?);
        let targets = job.targets.clone();
        let (host, halt) = (self.host(agent, part, &job.test, seal), self.halt.clone());
        let mut running = runtime.spawn(async move {
            let token = job.test.starts_programs().then(|| job.token.clone());
            let outcome = tokio::select! {
                outcome = insitu_tester::run(job, host.clone(), halt) => outcome,
                never = host.stall_watch.run(token.as_deref()) => match never {},
            };
            host.share.state.lock().stalls.extend(host.stall_watch.finish());
            outcome
        });
        let ended = tokio::select! {
            ended = &mut running => ended,
            () = time_is_up => {
                let reason = "the test would outlast a hold: shorten the test, or raise `max_hold`";
                self.state.lock().orders.halt(reason);
                self.halt.cancel();
                running.await
            }
        };
        let mut outcome = ended.map_err(Refusal::error)?;
        if outcome.verdict == Verdict::Inconc {
            outcome.reason = self.halted_because().or(outcome.reason);
        }
        for (component, address) in targets {
            if let Some(requests) = self.isolation.proxied(&address).await {
                self.state.lock().proxied.insert(component, requests);
            }
        }
        Ok(Answer::Tested(outcome.into()))
    }

    pub(super) async fn probe(self: &Arc<Self>, agent: &Arc<Agent>) -> Result<Answer, Refusal> {
        let probe = self.share.probe.as_ref().ok_or_else(not_in_share)?;
        let ProbeShare { test, files, component, address, paths, carrier, .. } = probe.clone();
        for path in test.tls.files() {
            insitu_state::stays_inside(path).map_err(Refusal::error)?;
        }
        let job = Job {
            folder: if files.is_empty() { None } else { Some(self.lay_out(agent, files).await?) },
            test,
            part: None,
            token: (&self.token).into(),
            targets: [(component, address)].into(),
            copies: Default::default(),
            live_targets: Default::default(),
            late_writes: Duration::ZERO,
            memory_limit: None,
            meter: Default::default(),
            cache: agent.home.path().join(CACHE),
            baseline: Default::default(),
        };
        let tls = job.tls_at(&probe.component);
        let mut echoes =
            insitu_tester::probe(job, self.host(agent, 0, &probe.test, None), &paths, carrier)
                .await;
        if let Ok([first, ..]) = echoes.as_deref_mut()
            && carrier.is_none()
        {
            first.is_kept = self.keeps_tag(probe, &tls).await;
        }
        Ok(Answer::Probed(echoes.map_err(|it| Outcome::new(it.verdict, it.reason).into())))
    }

    fn host(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        part: usize,
        test: &Test,
        seal: Option<Seal>,
    ) -> Arc<Host> {
        let watched_gates = self.share.testers.get(&part).map(|it| it.watched_gates.clone());
        Arc::new(Host {
            agent: agent.clone(),
            share: self.clone(),
            part: part as u32,
            mail: self.mail.subscribe(),
            seal,
            mail_read: Mutex::new(0),
            last_progress: Mutex::new(None),
            leak_watch: LeakWatch::new(watched_gates.unwrap_or_default()),
            stall_watch: StallWatch::new(test),
        })
    }

    /// With the seal that its programs run in, if they need one.
    async fn sealed_job(
        self: &Arc<Self>,
        agent: &Agent,
        position: usize,
    ) -> Result<(Job, Option<Seal>), Refusal> {
        let job = self.job(agent, position).await?;
        let tester = self.share.testers.get(&position);
        let Some(surroundings) = tester.and_then(|it| it.surroundings.as_ref()) else {
            return Ok((job, None));
        };
        let shared = job.test.shared.iter().map(|path| job.test.folder.join(path));
        let order = ProgramOrder {
            folder: job.test.folder.clone(),
            shared: shared.chain(job.folder.clone()).collect(),
            may_run_unconfined: job.test.unconfined,
            peers: self.resolve_peers(agent, &surroundings.peers).await?,
            live: surroundings.live.clone(),
            memory_limit: job.memory_limit,
            meter: job.meter.clone(),
        };
        Ok((job, Some(self.isolation.seal_programs(order).await?)))
    }

    async fn job(self: &Arc<Self>, agent: &Agent, position: usize) -> Result<Job, Refusal> {
        let TesterShare {
            test,
            part,
            targets,
            live_targets,
            late_writes,
            files,
            memory_limit,
            baseline,
            ..
        } = self.share.testers.get(&position).ok_or_else(not_in_share)?.clone();
        for path in test.files() {
            insitu_state::stays_inside(path).map_err(Refusal::error)?;
        }
        let has_files = !test.files().is_empty();
        let folder = if has_files { Some(self.lay_out(agent, files).await?) } else { None };
        let copies = targets.iter().filter(|(_, target)| matches!(target, Target::Copy { .. }));
        let copies = copies.map(|(name, _)| name.clone()).collect();
        let targets = self.resolve_peers(agent, &targets).await?;
        Ok(Job {
            test,
            folder,
            part,
            token: (&self.token).into(),
            targets: targets.into_iter().map(|peer| (peer.name, peer.address)).collect(),
            copies,
            live_targets: live_targets.into_iter().map(|(name, at)| (name, at.0)).collect(),
            late_writes,
            memory_limit,
            meter: self.meter(position),
            cache: agent.home.path().join(CACHE),
            baseline: baseline.into_iter().collect(),
        })
    }
}

impl insitu_tester::Host for Host {
    fn tagging_proxy(
        &self,
        target: &Address,
        seeks_residue: bool,
        tls: Option<insitu_proto::tls::Client>,
    ) -> BoxFuture<'_, Result<Address, insitu_tester::HostError>> {
        let target = target.clone();
        let purpose = if seeks_residue { Purpose::Residue } else { Purpose::Program };
        async move { Ok(self.share.isolation.tagging_proxy(&target, purpose, tls).await?) }.boxed()
    }

    fn start_program(
        &self,
        spec: Spec,
        scratch: Option<PathBuf>,
        report: Option<PathBuf>,
    ) -> BoxFuture<'static, Result<Child, insitu_process::Error>> {
        match self.seal.clone() {
            Some(seal) => {
                async move { seal.spawn(spec, Outputs { scratch, report }).await }.boxed()
            }
            None => Child::spawn(spec).boxed(),
        }
    }

    fn fetch_report(&self, report: PathBuf) -> BoxFuture<'_, std::io::Result<()>> {
        async {
            let Some(seal) = &self.seal else { return Ok(()) };
            seal.copy_out(report).await
        }
        .boxed()
    }

    fn keeps_replies(&self) -> bool {
        self.share.share.keeps_replies
    }

    fn hidden_values(&self) -> Vec<String> {
        self.share.isolation.twin_secrets()
    }

    fn watch_write(&self) -> BoxFuture<'_, Option<BoxFuture<'_, ()>>> {
        async {
            let before = self.leak_watch.before_write(&self.share).await?;
            Some(before.after_write(&self.share, &self.agent).boxed())
        }
        .boxed()
    }

    fn step_started(&self, step: usize, describe: &dyn Fn() -> String) {
        self.stall_watch.end_step();
        let mut last = self.last_progress.lock();
        if last.is_none_or(|last| last.elapsed() >= PROGRESS_EVERY) {
            *last = Some(Instant::now());
            let doing = format!("step {}: {}", step + 1, describe());
            self.agent.send(Message::Progress(Progress {
                token: (&self.share.token).into(),
                doing,
                ..Progress::default()
            }));
        }
    }

    fn send(&self, body: Vec<u8>) {
        self.agent.send(Message::Mail(Mail {
            token: (&self.share.token).into(),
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
                // The share owns the sender, and this host owns the share.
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
