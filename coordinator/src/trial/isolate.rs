//! Puts a test's isolation in place: holds last, so that business waits least.

use std::{
    collections::{HashMap, HashSet},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures_util::future::try_join_all;
use insitu_model::{Address, Component, GateRole, GateUse, Part, Role};
use insitu_proto::{
    to_json,
    v1::{
        Bridge, Empty, Hold, Named, Refusal, Register, StartCopy, order::Kind, register::Route,
        reply::Answer,
    },
};
use tokio::time::Instant;

use super::{Trial, unexpected};

/// Where a copy's calls to a component in `never_reaches` go when no gate is there to refuse them.
const NOWHERE: u16 = 1;

/// Isolation that is in place.
pub(super) struct Stage<'t> {
    /// By tester, where its steps go.
    pub targets: Vec<Vec<Named>>,
    /// The components at which a gate or copy must see the test's traffic if it gets there.
    pub witnesses: HashSet<&'t str>,
    /// When the shortest hold leaves no more time for the test.
    pub deadline: Option<Instant>,
}

/// By component: the copy's position among the parts, its node, and the port in front of it.
type Doors<'t> = HashMap<&'t str, (usize, &'t str, u32)>;

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Trial {
    pub(super) async fn isolate(&self) -> Result<Stage<'_>, Refusal> {
        self.compile().await?;
        let doors: Doors = try_join_all(self.copies().map(|(number, name, part)| async move {
            let port = port_of(self.order(&part.node, number, Kind::OpenDoor(name.into())).await?)?;
            Ok::<_, Refusal>((name, (number, part.node.as_str(), port)))
        }))
        .await?
        .into_iter()
        .collect();

        let mut witnesses: HashSet<&str> = doors.keys().copied().collect();
        let registered = self
            .test
            .gates
            .iter()
            .enumerate()
            .map(|(number, gate)| self.register(number, gate, &doors));
        let proofs = try_join_all(registered).await?;
        let unproven: HashSet<_> = self
            .test
            .gates
            .iter()
            .zip(proofs)
            .filter(|(_, proven)| !proven)
            .map(|(gate, _)| &gate.component)
            .collect();
        witnesses.extend(
            self.test
                .gates
                .iter()
                .map(|gate| &gate.component)
                .filter(|name| !unproven.contains(name))
                .map(String::as_str),
        );

        self.start_copies(&doors).await?;
        let targets =
            try_join_all(self.testers().map(|(_, part)| self.targets(&part.node, &doors))).await?;
        Ok(Stage { targets, witnesses, deadline: self.hold().await? })
    }

    fn copies(&self) -> impl Iterator<Item = (usize, &str, &Part)> {
        self.test.parts.iter().enumerate().filter_map(|(number, part)| match &part.role {
            Role::Copy(name) => Some((number, name.as_str(), part)),
            _ => None,
        })
    }

    fn component(&self, name: &str) -> Result<&Component, Refusal> {
        self.system()
            .components
            .get(name)
            .ok_or_else(|| Refusal::error(format!("the plan names an unknown {name}")))
    }

    /// The port on this node that leads to a component's copy, if it has one.
    async fn door_port(
        &self,
        node: &str,
        component: &str,
        doors: &Doors<'_>,
    ) -> Result<Option<u32>, Refusal> {
        match doors.get(component) {
            None => Ok(None),
            Some(&(_, home, port)) if home == node => Ok(Some(port)),
            Some(&(number, home, port)) => port_of(
                self.order(node, number, Kind::Bridge(Bridge { node: home.into(), port })).await?,
            )
            .map(Some),
        }
    }

    /// Where the test's traffic for a component goes from this node: its copy, or the live one.
    async fn address_from(
        &self,
        node: &str,
        name: &str,
        doors: &Doors<'_>,
    ) -> Result<Option<Address>, Refusal> {
        let live = self.component(name)?.first_address();
        let Some(port) = self.door_port(node, name, doors).await? else { return Ok(live.cloned()) };
        let door = loopback(u16::try_from(port).map_err(Refusal::error)?);
        Ok(Some(live.map_or_else(|| Address::local(door), |live| live.moved_to(door))))
    }

    /// A health check or a seed may call other components, through gates that know the token by now.
    async fn start_copies(&self, doors: &Doors<'_>) -> Result<(), Refusal> {
        try_join_all(self.copies().map(|copy| self.start_copy(copy, doors))).await?;
        let calls_others =
            |name| self.component(name).is_ok_and(|it| it.dependencies().next().is_some());
        if self.copies().any(|(_, name, _)| calls_others(name)) {
            try_join_all(
                self.nodes.iter().map(|node| self.order(node, 0, Kind::ForgetSightings(Empty {}))),
            )
            .await?;
        }
        Ok(())
    }

    async fn start_copy(
        &self,
        (number, name, part): (usize, &str, &Part),
        doors: &Doors<'_>,
    ) -> Result<(), Refusal> {
        let (component, test) = (self.component(name)?, self.definition()?);
        let mut peers = Vec::new();
        for peer in component.dependencies() {
            let Some(mut address) = self.address_from(&part.node, peer, doors).await? else {
                continue;
            };
            if test.never_reaches.contains(peer) {
                address = address.moved_to(loopback(NOWHERE));
            }
            peers.push(Named::new(peer, &address));
        }
        let live = self.system().components.iter().flat_map(|(name, component)| {
            let addresses = component.instances().map(|(_, address)| address);
            let addresses = addresses.chain(&component.also_at).chain(&component.canary);
            addresses.map(move |address| Named::new(name, address))
        });
        let order = StartCopy {
            component: name.into(),
            component_json: to_json(component)?,
            files: self.context.submission.files_of_copy(name),
            memory_limit: component
                .duplicate
                .as_ref()
                .and_then(|duplicate| self.memory_limit(&duplicate.needs, &part.node)),
            live: live.collect(),
            peers,
        };
        self.order(&part.node, number, Kind::StartCopy(order)).await.map(drop)
    }

    /// Returns whether the gate proved that it answers at the address. A hold proves that later.
    async fn register(
        &self,
        number: usize,
        gate: &GateUse,
        doors: &Doors<'_>,
    ) -> Result<bool, Refusal> {
        let route = match gate.role {
            GateRole::Admit => return Ok(true),
            GateRole::Pass => Route::Pass(Empty {}),
            GateRole::Refuse => Route::Refuse(Empty {}),
            GateRole::Divert => {
                let port = self.door_port(&gate.node, &gate.component, doors).await?;
                Route::DivertToPort(
                    port.ok_or_else(|| Refusal::error("the plan diverts to a copy that it lacks"))?,
                )
            }
        };
        let order = Register {
            component: gate.component.clone(),
            address: gate.address.to_string(),
            route: Some(route),
        };
        match self.order(&gate.node, number, Kind::Register(order)).await? {
            Answer::Proven(proven) => Ok(proven),
            other => Err(unexpected(&other)),
        }
    }

    async fn targets(&self, node: &str, doors: &Doors<'_>) -> Result<Vec<Named>, Refusal> {
        let test = self.definition()?;
        let mut targets = Vec::new();
        for entry in test.entries() {
            let instance = self
                .test
                .instance
                .clone()
                .filter(|_| test.covers.first().is_some_and(|first| first == entry.component));
            let address = instance.or(self.address_from(node, entry.component, doors).await?);
            targets.extend(address.map(|address| Named::new(entry.component, &address)));
        }
        Ok(targets)
    }

    /// No gate holds until all are ready to, and no snapshot is taken until all have drained.
    async fn hold(&self) -> Result<Option<Instant>, Refusal> {
        let send = async |(number, gate): (usize, &GateUse), kind: fn(Hold) -> Kind| {
            let hold = Hold {
                component: gate.component.clone(),
                address: gate.address.to_string(),
                component_json: to_json(self.component(&gate.component)?)?,
            };
            self.order(&gate.node, number, kind(hold)).await
        };
        let prepared: Vec<_> = self.holds().map(|gate| send(gate, Kind::Prepare)).collect();
        try_join_all(prepared).await?;
        for gate in self.holds() {
            send(gate, Kind::Hold).await?;
        }
        let settled: Vec<_> = self
            .holds()
            .map(|(number, gate)| {
                self.order(&gate.node, number, Kind::Settle(gate.address.to_string()))
            })
            .collect();
        try_join_all(settled).await?;
        let mut deadlines = Vec::new();
        for (number, gate) in self.holds() {
            match self.order(&gate.node, number, Kind::Snapshot(gate.address.to_string())).await? {
                Answer::TimeLeftUs(left) => {
                    deadlines.extend(Instant::now().checked_add(Duration::from_micros(left)))
                }
                other => return Err(unexpected(&other)),
            }
        }
        Ok(deadlines.into_iter().min())
    }
}

fn port_of(answer: Answer) -> Result<u32, Refusal> {
    match answer {
        Answer::Port(port) => Ok(port),
        other => Err(unexpected(&other)),
    }
}
