//! The tag probe of one live instance: a read-only trial of its own, and what its result proves.
//!
//! The gates of the callees count the probe's token and take it off, so that a sighting further on
//! cannot be mistaken for one on this hop. A test-aware callee that the token may get to in another
//! way keeps it, as only its echo can prove that hop.

use std::collections::BTreeSet;

use insitu_model::{
    Address, Component, Echo, GateUse, Part, PlannedTest, Proof, Role, Route, System, TestFile,
    Token, tag::Carrier,
};

use crate::{Evidence, ProbeShare, Share, Trial, share::gate_shares, ways::Ways};

pub struct Probe<'a> {
    system: &'a System,
    name: &'a str,
    component: &'a Component,
    address: &'a Address,
    pub trial: Trial,
}

/// What one instance has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shown {
    pub reads_tag: bool,
    /// It put the tag on a later request that had none.
    pub keeps_tag: bool,
    /// The callees that got the tag from it.
    pub hops: BTreeSet<String>,
    /// The callees whose gates watched for the probe.
    pub watched: BTreeSet<String>,
    /// The probe and its answer, for people: `GET /probe (200)`.
    pub exchange: String,
}

/// The first claim that an instance has not proved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error(
        "{0} says `test_aware` or `forwards_tag`, but has no HTTP address for the tag probe: give it \
         `tag_probe: http://HOST:PORT/PATH`, or a `duplicate` with `isolation: duplicate`"
    )]
    NoAddress(String),
    #[error(
        "{component} at {address} did not show that it reads the tag: its answer to {exchange} does not \
         repeat the token. Its test-aware code needs `token = request.headers[\"X-Insitu-Test\"]` and \
         `reply.headers[\"X-Insitu-Test\"] = token`"
    )]
    NoEcho { component: String, address: Address, exchange: String },
    #[error(
        "{component} at {address} keeps the tag: it used the probe's token for a later request that had none, \
         so business would be taken for the test. It must set the token anew for each request, also to none"
    )]
    KeepsTag { component: String, address: Address },
    #[error(
        "the call {caller} → {callee} is not proved: the gate of {callee} saw no tag when {address} answered \
         {exchange}. {caller} must send `X-Insitu-Test: token` with each call, and its `tag_probe` path must \
         make a GET to {callee}. A read-only test that covers both and makes the call also proves it"
    )]
    NotSeen { caller: String, callee: String, address: Address, exchange: String },
    #[error(
        "the call {caller} → {callee} is not proved: no gate watches it alone, and {address} passed on no echo \
         of {callee} in its answer to {exchange}. If {callee} is up, start a gate at each component that {caller} calls, or have \
         its `tag_probe` path GET {callee} with `X-Insitu-Test: token` and set \
         `reply.headers[\"X-Insitu-Echo\"] = \"{callee}=\" + answer.headers[\"X-Insitu-Test\"]`"
    )]
    NotWatched { caller: String, callee: String, address: Address, exchange: String },
    #[error(
        "the call {caller} → {callee} is not proved: {address} reads the tag from `{carrier}`, but does not pass it \
         on when it comes only there, as it may from a live caller. Have {caller} pass on the token that it has \
         read, or start a gate at {caller}, which gives it the tag in every header"
    )]
    NotFromCarrier { caller: String, callee: String, address: Address, carrier: Carrier },
}

impl<'a> Probe<'a> {
    /// `test` is the one that needs the proof, and `files` are those of its TLS settings.
    pub fn new(
        system: &'a System,
        test: &PlannedTest,
        (name, component): (&'a str, &'a Component),
        address: &'a Address,
        node: &str,
        token: Token,
        files: Vec<TestFile>,
    ) -> Self {
        let is_gated = |name: &str| test.gates.iter().any(|gate| gate.component == name);
        let ways = Ways::from(system, name, is_gated);
        let gates = test.gates.iter().filter_map(|gate| {
            let at = gate.component.as_str();
            let is_own = at == name && gate.address == *address;
            let is_asked =
                is_own || component.calls.contains(&gate.component) || ways.is_indirect(at);
            let role = if at == name || ways.keeps_tag(at) { Route::Pass } else { Route::Refuse };
            is_asked.then(|| GateUse { role, ..gate.clone() })
        });
        let (node, needs, learned) = (node.to_owned(), Default::default(), Vec::new());
        let test = PlannedTest {
            name: test.name.clone(),
            node: node.clone(),
            parts: vec![Part { role: Role::Tester, node, needs, learned, seal: None }],
            gates: gates.collect::<Vec<_>>().into(),
            ..PlannedTest::default()
        };
        Self { system, name, component, address, trial: Trial::new(token, test, |_| files.clone()) }
    }

    pub fn share(&self, node: &str, carrier: Option<Carrier>) -> Option<Share> {
        let Self { system, trial, .. } = self;
        let probe = ProbeShare {
            test: system.test(&trial.test.name)?.probing(self.name, self.component),
            files: trial.files.values().flatten().cloned().collect(),
            component: self.name.into(),
            address: self.address.named(self.component.host.as_ref()),
            paths: self.component.probe_paths().into_iter().map(|(_, path)| path.into()).collect(),
            carrier,
            callee_gates: (trial.test.gates.iter())
                .filter(|gate| gate.component != self.name)
                .map(|gate| (gate.component.clone(), gate.address.clone()))
                .collect(),
        };
        Some(Share {
            system: system.name.clone(),
            gates: gate_shares(trial, system, node)?,
            probe: (node == trial.test.node).then_some(probe),
            ..Share::default()
        })
    }

    /// `echoes` has one for each path.
    pub fn judge(&self, echoes: &[Echo], evidence: &[Evidence]) -> Shown {
        let Self { name, component, .. } = *self;
        let paths = component.probe_paths();
        let counts = |callee: &str| {
            let of_nodes = evidence.iter().filter_map(|node| node.traffic.get(callee));
            of_nodes.fold(None, |sum, it| Some(sum.unwrap_or(0) + it.tagged + it.refused))
        };
        let is_unproven =
            |callee: &str| evidence.iter().flat_map(|it| &it.unproven).any(|it| it == callee);
        let is_gated = |callee: &str| counts(callee).is_some() && !is_unproven(callee);
        let ways = Ways::from(self.system, name, is_gated);
        let is_watched = |callee: &&String| counts(callee).is_some() && !ways.is_indirect(callee);

        let own_requests = |callee: &str| if callee == name { paths.len() as u64 } else { 0 };
        let watched = || component.calls.iter().filter(is_watched);
        let mut hops: BTreeSet<_> = watched()
            .filter(|callee| counts(callee) > Some(own_requests(callee)))
            .cloned()
            .collect();
        // A sighting that only one callee can have caused proves the hop to that callee.
        let seen = self.trial.test.gates.iter().filter(|gate| counts(&gate.component) > Some(0));
        hops.extend(seen.filter_map(|gate| ways.only_way_to(&gate.component)).map(String::from));
        for (echo, (leads_to, _)) in echoes.iter().zip(&paths) {
            hops.extend(echo.relayed.iter().cloned());
            // A component that has no test-aware code can have the echo only from a callee.
            if echo.is_echoed && !component.test_aware {
                let only = component.calls.first().filter(|_| component.calls.len() == 1);
                hops.extend(leads_to.or(only.map(String::as_str)).map(String::from));
            }
        }
        let exchanges = paths
            .iter()
            .zip(echoes)
            .map(|((_, path), echo)| format!("GET {path} ({})", echo.status));
        Shown {
            reads_tag: !echoes.is_empty() && echoes.iter().all(|echo| echo.is_echoed),
            keeps_tag: echoes.iter().any(|echo| echo.is_kept),
            hops,
            watched: watched().cloned().collect(),
            exchange: exchanges.collect::<Vec<_>>().join(" and "),
        }
    }
}

impl Shown {
    /// Whether each hop of the proof was shown or watched, so that probing again would show no more.
    pub fn settles(&self, proof: &Proof) -> bool {
        proof.hops.iter().all(|hop| self.hops.contains(hop) || self.watched.contains(hop))
    }

    /// `is_crossed` says whether a read-only test has proved the hop to a callee.
    pub fn first_broken(
        &self,
        proof: &Proof,
        address: &Address,
        mut is_crossed: impl FnMut(&str) -> bool,
    ) -> Option<Broken> {
        let (caller, address, exchange) =
            (proof.component.clone(), address.clone(), self.exchange.clone());
        if self.keeps_tag {
            return Some(Broken::KeepsTag { component: caller, address });
        }
        if proof.reads_tag && !self.reads_tag {
            return Some(Broken::NoEcho { component: caller, address, exchange });
        }
        let callee =
            proof.hops.iter().find(|hop| !self.hops.contains(*hop) && !is_crossed(hop))?.clone();
        Some(if self.watched.contains(&callee) {
            Broken::NotSeen { caller, callee, address, exchange }
        } else {
            Broken::NotWatched { caller, callee, address, exchange }
        })
    }
}
