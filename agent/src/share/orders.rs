//! Executes the orders of a trial on this node.

use std::{future::ready, net::SocketAddr, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture, try_join_all},
};
use insitu_isolation::{CopyOrder, HoldOrder, NOWHERE, Peer, Purpose, Routing};
use insitu_model::{Address, Route};
use insitu_proto::v1::{Progress, from_agent::Message};
use insitu_trial::{Accepted, Answer, CopyPlace, CopyShare, GateShare, Order, Refusal, Target};

use super::RunningShare;
use crate::Agent;

impl RunningShare {
    /// The order takes effect at once and in a task of its own, whatever becomes of the future.
    pub fn accept(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        order: Order,
    ) -> BoxFuture<'static, Answer> {
        let execute = |order| {
            // Counted here and not in the task, so that an Undo that follows at once waits for it.
            let counted = matches!(order, Order::Run { .. }).then(|| self.testers.token());
            let (share, agent) = (self.clone(), agent.clone());
            let executing = tokio::spawn(async move {
                let _counted = counted;
                share.execute(&agent, order).await
            });
            let answer = executing.map(|ended| ended.map_err(Refusal::error).flatten());
            answer.map(|answer| answer.unwrap_or_else(Answer::Refused)).boxed().shared()
        };
        match self.state.lock().orders.accept(order, execute) {
            Accepted::Executing(answer) => answer.boxed(),
            Accepted::Answered(answer) => ready(answer).boxed(),
        }
    }

    async fn execute(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        order: Order,
    ) -> Result<Answer, Refusal> {
        let Self { isolation, share, .. } = &**self;
        let gate = |position| share.gates.get(&position).ok_or_else(not_in_share);
        match order {
            Order::Prepare => {
                try_join_all(share.testers.values().map(|tester| self.compile(agent, tester)))
                    .await?;
                let gates = share.gates.values().filter(|gate| gate.route != Route::Admit);
                try_join_all(gates.map(|gate| self.register(agent, gate))).await?;
            }
            Order::StartCopies => {
                let start = |(&part, copy)| self.start_copy(agent, part, copy);
                try_join_all(share.copies.iter().map(start)).await?;
            }
            Order::ResetCounts => isolation.reset_counts().await?,
            Order::AwaitRest(position) => isolation.prepare(self.hold_order(position)?).await?,
            Order::Hold(position) => {
                let (agent, token) = (Arc::downgrade(agent), String::from(&self.token));
                let alert = move |doing| {
                    let progress = Progress {
                        token: token.clone(),
                        doing,
                        alert: true,
                        ..Progress::default()
                    };
                    agent.upgrade().inspect(|agent| agent.send(Message::Progress(progress)));
                };
                isolation.hold(self.hold_order(position)?, alert).await?;
            }
            Order::Settle(position) => isolation.settle(&gate(position)?.address).await?,
            Order::Snapshot(position) => {
                return Ok(Answer::TimeLeft(isolation.snapshot(&gate(position)?.address).await?));
            }
            Order::Run { tester, time_limit } => {
                return self.run_tester(agent, tester, time_limit).await;
            }
            Order::Halt(_) | Order::Collect(_) => self.halt.cancel(),
            Order::Revoke(position) => isolation.revoke(&gate(position)?.address).await?,
            Order::Restore(position) => isolation.restore(&gate(position)?.address).await?,
            Order::CheckGates if isolation.has_stopped_a_request().await => {
                return Err(Refusal::inconc("the test lost its tag"));
            }
            Order::CheckGates => {}
            Order::Linger { quiet, all_restored } => {
                if all_restored {
                    isolation.all_restored();
                }
                isolation.release_holds().await?;
                // A gate that has restored must go on stopping what comes late.
                for gate in share.gates.values().filter(|gate| gate.route == Route::Admit) {
                    self.register(agent, &GateShare { route: Route::Refuse, ..gate.clone() })
                        .await?;
                }
                isolation.until_quiet(quiet).await?;
                if share.copies.values().any(|copy| copy.must_tag) {
                    isolation.until_copies_are_quiet(quiet).await?;
                }
            }
            Order::Probe => return self.probe(agent).await,
            Order::AskGates(gates) => return Ok(Answer::Views(self.views(gates).await)),
            Order::Undo { all_restored, .. } => {
                if all_restored {
                    isolation.all_restored();
                }
                return Ok(Answer::Undone(self.undo().await.into()));
            }
        }
        Ok(Answer::Done)
    }

    /// The loopback address of a copy, wherever it runs, or else the target's own.
    pub(super) async fn resolve(
        self: &Arc<Self>,
        agent: &Agent,
        target: &Target,
    ) -> Result<Address, Refusal> {
        Ok(match target {
            Target::Live(address) => address.clone(),
            Target::Unreachable(address) => address.moved_to(NOWHERE),
            Target::Copy { copy, live } => {
                let socket = self.socket_of(agent, copy).await?;
                let name = live.as_ref().and_then(Address::host_name).filter(|_| copy.is_twin);
                let moved = |live: &Address| live.moved_to(socket).named(name.as_ref());
                live.as_ref().map_or_else(|| Address::local(socket), moved)
            }
        })
    }

    pub(super) async fn resolve_peers(
        self: &Arc<Self>,
        agent: &Agent,
        targets: &[(String, Target)],
    ) -> Result<Vec<Peer>, Refusal> {
        let mut peers = Vec::new();
        for (name, target) in targets {
            peers.push(Peer { name: name.clone(), address: self.resolve(agent, target).await? });
        }
        Ok(peers)
    }

    async fn socket_of(
        self: &Arc<Self>,
        agent: &Agent,
        copy: &CopyPlace,
    ) -> Result<SocketAddr, Refusal> {
        if copy.node == agent.settings.name {
            return Ok(self.isolation.copy_socket(&copy.component).await?);
        }
        self.tunnel_to(agent, copy).await
    }

    async fn register(
        self: &Arc<Self>,
        agent: &Arc<Agent>,
        gate: &GateShare,
    ) -> Result<(), Refusal> {
        let copy = OptionFuture::from(gate.copy.as_ref().map(|copy| self.socket_of(agent, copy)));
        let routing = Routing {
            route: gate.route,
            copy: copy.await.transpose()?,
            hops: gate.hops.clone(),
            unmarked: gate.unmarked.clone(),
            stopped: self.on_stopped(agent, &gate.component),
        };
        Ok(self.isolation.register(&gate.component, &gate.address, routing).await?)
    }

    async fn start_copy(
        self: &Arc<Self>,
        agent: &Agent,
        part: usize,
        copy: &CopyShare,
    ) -> Result<(), Refusal> {
        let CopyShare {
            component,
            duplicate,
            login,
            ready,
            folder,
            files,
            host,
            calls,
            consumes,
            peer_tls,
            must_tag,
            surroundings,
            memory_limit,
        } = copy.clone();
        let peers = self.resolve_peers(agent, &surroundings.peers).await?;
        for Peer { name, address } in
            peers.iter().filter(|it| it.address.is_http() && it.address.is_tls())
        {
            let Some(tls) = peer_tls.get(name) else { continue };
            let unusable = |error: insitu_tester::StepError| {
                Refusal::inconc(format!(
                    "the copy of `{component}` cannot call `{name}`: {}",
                    error.reason
                ))
            };
            let client = insitu_tester::node_client(tls).await.map_err(unusable)?;
            self.isolation.tagging_proxy(address, Purpose::Copy, Some(client)).await?;
        }
        let order = CopyOrder {
            peers,
            live: surroundings.live,
            secrets: Arc::default(),
            folder: self.lay_out(agent, files).await?,
            source_folder: folder,
            meter: self.meter(part),
            login: login.unwrap_or_default(),
            component,
            duplicate,
            ready,
            host,
            calls,
            consumes,
            must_tag,
            memory_limit,
        };
        Ok(self.isolation.start_copy(order).await?)
    }

    fn hold_order(&self, position: usize) -> Result<HoldOrder, Refusal> {
        let GateShare { component, address, block, folder, version, instances, unmarked, .. } =
            self.share.gates.get(&position).ok_or_else(not_in_share)?.clone();
        let mut block = block.ok_or_else(not_in_share)?;
        // The gate runs these for this agent, so the agent's allow-list applies.
        for program in block.commands_mut().filter_map(|command| command.first_mut()) {
            let permitted = insitu_process::permit(program, &folder).map_err(Refusal::error)?;
            *program = permitted.to_string_lossy().into();
        }
        let system = self.share.system.clone();
        Ok(HoldOrder { system, component, address, block, folder, version, instances, unmarked })
    }
}

pub(super) fn not_in_share() -> Refusal {
    Refusal::error("an order names something that the agent's share lacks")
}
