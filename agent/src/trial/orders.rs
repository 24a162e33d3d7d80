//! Carries out each order once, and answers a repeat from memory.

use std::{fmt, io, net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};

use futures_util::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, Shared},
};
use insitu_isolation::{CopyOrder, HoldOrder, Peer};
use insitu_model::{Address, Component, Verdict};
use insitu_proto::{
    from_json,
    v1::{
        Empty, File, FileHash, Hold, Named, Order, Progress, Refusal, Register, Reply, StartCopy,
        from_agent::Message, order::Kind, register::Route, reply::Answer,
    },
};

use super::Trial;
use crate::{Agent, gates, watch};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(&'static str, u32);

impl Key {
    pub const UNDO: Self = Self("undo", 0);
    const TESTER: &str = "run_tester";

    /// The names are part of the format of results on disk.
    fn new(kind: &Kind, number: u32) -> Self {
        let name = match kind {
            Kind::Open(_) => "open",
            Kind::OpenDoor(_) => "open_door",
            Kind::Bridge(_) => "bridge",
            Kind::StartCopy(_) => "start_copy",
            Kind::Register(_) => "register",
            Kind::ForgetSightings(_) => "forget_sightings",
            Kind::Prepare(_) => "prepare",
            Kind::Hold(_) => "hold",
            Kind::Settle(_) => "settle",
            Kind::Snapshot(_) => "snapshot",
            Kind::Revoke(_) => "revoke",
            Kind::Restore(_) => "restore",
            Kind::Compile(_) => "compile",
            Kind::RunTester(_) => Self::TESTER,
            Kind::Halt(_) => "halt",
            Kind::Undo(_) => Self::UNDO.0,
            Kind::Clear(_) | Kind::Probe(_) | Kind::Connect(_) => "",
        };
        Self(name, number)
    }

    pub fn is_tester(&self) -> bool {
        self.0 == Self::TESTER
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

pub(super) type Pending = Shared<BoxFuture<'static, Answer>>;

/// Time for one lost packet to be sent again.
const CONNECT_LIMIT: Duration = Duration::from_millis(1500);
const DONE: Answer = Answer::Done(Empty {});

pub(crate) fn obey(agent: &Arc<Agent>, Order { call, token, number, kind }: Order) {
    let answer = accept(agent, token, number, kind);
    let agent = agent.clone();
    tokio::spawn(async move {
        let answer = Some(answer.await);
        agent.send(Message::Reply(Reply { call, answer }));
    });
}

fn accept(agent: &Arc<Agent>, token: String, number: u32, kind: Option<Kind>) -> Pending {
    let refuse = |refusal| pending(async { Err(refusal) });
    let mut trials = agent.trials.lock();
    let kind = match kind {
        None => {
            return refuse(Refusal::error(
                "the agent does not know an order; run one version of insitu on all nodes",
            ));
        }
        Some(Kind::Clear(component)) => return pending(clear(agent.clone(), component)),
        Some(Kind::Probe(probe)) => {
            return pending(async move {
                watch::probe(&probe).await.map(Answer::Probed).map_err(Refusal::inconc)
            });
        }
        Some(Kind::Connect(authority)) => return pending(connect(authority)),
        Some(kind) => kind,
    };
    let key = Key::new(&kind, number);
    if let Kind::Open(open) = &kind {
        agent.instruments.lock().has_seen_tests = true;
        let open = || Arc::new(Trial::new(token.clone(), agent.isolator.trial(&token), open));
        trials.entry(token.clone()).or_insert_with(open);
    }
    let Some(trial) = trials.get(&token) else {
        if let Some(kept) =
            agent.shelf.as_ref().and_then(|shelf| shelf.answer(&token, &key.to_string()))
        {
            return pending(async { Ok(kept) });
        }
        let node = &agent.settings.name;
        return refuse(Refusal::inconc(format!(
            "the agent {node} or the coordinator restarted during the test"
        )));
    };
    let mut state = trial.state.lock();
    let first_time = state.answers.entry(key);
    // Counted here and not in the task, so that an Undo that follows at once still waits for it.
    let counted = key.is_tester().then(|| trial.testers.token());
    let (agent, trial) = (agent.clone(), trial.clone());
    let carry_out = async move {
        let _counted = counted;
        carry_out(&agent, &trial, number, kind).await
    };
    first_time.or_insert_with(|| pending(carry_out)).clone()
}

fn pending(work: impl Future<Output = Result<Answer, Refusal>> + Send + 'static) -> Pending {
    tokio::spawn(work)
        .map(|ended| ended.map_err(Refusal::error).flatten().unwrap_or_else(Answer::Refusal))
        .boxed()
        .shared()
}

pub(super) fn refusal(error: insitu_isolation::Error) -> Refusal {
    Refusal {
        reason: error.to_string(),
        broke: error.verdict() == Verdict::Error,
        busy: error.is_busy(),
    }
}

fn address(text: &str) -> Result<Address, Refusal> {
    text.parse().map_err(Refusal::error)
}

async fn clear(agent: Arc<Agent>, component: String) -> Result<Answer, Refusal> {
    agent.isolator.clear(&component).await.map_err(refusal)?;
    // Sent before the answer, so that the next plan already knows.
    agent.send(Message::Gates(gates::list(&agent).await));
    Ok(DONE)
}

async fn connect(authority: String) -> Result<Answer, Refusal> {
    let connecting = tokio::net::TcpStream::connect(authority);
    Ok(Answer::Unconnected(match tokio::time::timeout(CONNECT_LIMIT, connecting).await {
        Ok(Ok(_)) => return Ok(DONE),
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            insitu_proto::REFUSED.into()
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer".into(),
    }))
}

async fn carry_out(
    agent: &Arc<Agent>,
    trial: &Arc<Trial>,
    number: u32,
    kind: Kind,
) -> Result<Answer, Refusal> {
    let isolation = &trial.isolation;
    match kind {
        Kind::Open(_) | Kind::Clear(_) | Kind::Probe(_) | Kind::Connect(_) => {}
        Kind::OpenDoor(component) => {
            let port = isolation.open_door(&component).await.map_err(refusal)?.port();
            trial.state.lock().door_ports.push(port);
            return Ok(Answer::Port(port.into()));
        }
        Kind::Bridge(bridge) => {
            return trial.bridge(agent, bridge).await.map(|port| Answer::Port(port.into()));
        }
        Kind::StartCopy(order) => start_copy(agent, trial, number, order).await?,
        Kind::Register(order) => return register(trial, order).await.map(Answer::Proven),
        Kind::ForgetSightings(_) => isolation.forget_sightings().await.map_err(refusal)?,
        Kind::Prepare(order) => isolation.prepare(hold_order(order)?).await.map_err(refusal)?,
        Kind::Hold(order) => {
            let (agent, token) = (Arc::downgrade(agent), trial.token.clone());
            let alert = move |doing| {
                let progress = Progress { token: token.clone(), doing, alert: true };
                agent.upgrade().inspect(|agent| agent.send(Message::Progress(progress)));
            };
            isolation.hold(hold_order(order)?, alert).await.map_err(refusal)?
        }
        Kind::Settle(at) => isolation.settle(&address(&at)?).await.map_err(refusal)?,
        Kind::Snapshot(at) => {
            let left = isolation.snapshot(&address(&at)?).await.map_err(refusal)?;
            return Ok(Answer::TimeLeftUs(left.as_micros() as u64));
        }
        Kind::Revoke(at) => isolation.revoke(&address(&at)?).await.map_err(refusal)?,
        Kind::Restore(at) => isolation.restore(&address(&at)?).await.map_err(refusal)?,
        Kind::RunTester(order) => {
            return trial.run_tester(agent, number, order).await.map(Answer::OutcomeJson);
        }
        Kind::Compile(order) => trial.compile(agent, order).await?,
        Kind::Halt(reason) => trial.halt_testers(reason),
        Kind::Undo(undo) => {
            if undo.all_restored {
                isolation.all_restored();
            }
            return Ok(Answer::Evidence(trial.undo().await));
        }
    }
    Ok(DONE)
}

async fn start_copy(
    agent: &Agent,
    trial: &Trial,
    number: u32,
    order: StartCopy,
) -> Result<(), Refusal> {
    let component: Component = from_json(&order.component_json)?;
    let peers = order
        .peers
        .into_iter()
        .map(|peer| peer.parse().map(|(name, address)| Peer { name, address }));
    let order = CopyOrder {
        duplicate: component
            .duplicate
            .ok_or_else(|| Refusal::error("the component declares no duplicate"))?,
        folder: lay_out(agent, trial, order.files).await?,
        component: order.component,
        ready: component.ready,
        source_folder: component.folder,
        peers: peers.collect::<Result<_, _>>()?,
        live: order.live.into_iter().map(Named::parse).collect::<Result<_, _>>()?,
        memory_limit: order.memory_limit,
        meter: trial.meter(number),
    };
    trial.isolation.start_copy(order).await.map_err(refusal)
}

async fn register(trial: &Trial, order: Register) -> Result<bool, Refusal> {
    let route = match order.route {
        Some(Route::Pass(_)) => insitu_gate::Route::Pass,
        Some(Route::DivertToPort(port)) => insitu_gate::Route::Divert(
            (Ipv4Addr::LOCALHOST, u16::try_from(port).map_err(Refusal::error)?).into(),
        ),
        Some(Route::Refuse(_)) | None => insitu_gate::Route::Refuse,
    };
    // Only a diversion is what keeps writes from the live component.
    let required = matches!(route, insitu_gate::Route::Divert(_));
    trial
        .isolation
        .register(&order.component, &address(&order.address)?, route, required)
        .await
        .map_err(refusal)
}

fn hold_order(order: Hold) -> Result<HoldOrder, Refusal> {
    let component: Component = from_json(&order.component_json)?;
    let mut block =
        component.block.clone().ok_or_else(|| Refusal::error("the component declares no block"))?;
    // The gate runs these on this agent's word.
    for program in block.commands_mut().filter_map(|command| command.first_mut()) {
        let permitted =
            insitu_process::permit(program, &component.folder).map_err(Refusal::error)?;
        *program = permitted.to_string_lossy().into();
    }
    Ok(HoldOrder {
        address: address(&order.address)?,
        component: order.component,
        block,
        instances: component.instances().count(),
        folder: component.folder,
        version: component.version,
    })
}

/// A new folder of the trial's with these files in it, fetched first if this node lacks them.
pub(super) async fn lay_out(
    agent: &Agent,
    trial: &Trial,
    files: Vec<File>,
) -> Result<PathBuf, Refusal> {
    let unfetched = |cause: &dyn std::fmt::Display| {
        Refusal::inconc(format!("the test's files did not arrive: {cause}"))
    };
    for file in &files {
        if !agent.files.has(&file.hash) {
            let link = agent.link().ok_or_else(|| unfetched(&"the coordinator is out of reach"))?;
            let download = link
                .agents()
                .download(FileHash { hash: file.hash.clone(), token: trial.token.clone() })
                .await;
            let chunks = download.map_err(|status| unfetched(&status.message()))?.into_inner();
            let content = chunks.map_ok(|chunk| chunk.data.into()).map_err(io::Error::other);
            agent.files.receive(&file.hash, content).await.map_err(|error| unfetched(&error))?;
        }
    }
    let (store, folder) = (agent.files.clone(), trial.isolation.scratch().map_err(refusal)?);
    let unpacking =
        tokio::task::spawn_blocking(move || store.unpack(&files, &folder).map(|()| folder));
    unpacking.await.map_err(Refusal::error)?.map_err(Refusal::error)
}
