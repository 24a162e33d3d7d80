//! Which techniques hold at each component, and the YAML that would make more of them hold.
//!
//! The rules are the planner's. YAML is offered for `block` only if the planner accepts the result.

use insitu_model::{Block, BlockState, Component, Definition, StoreKind, System, Technique};
use insitu_planner::{Error, IsolationOptions, isolation_options};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub component: String,
    /// `block` also needs a running gate, which no file can show.
    pub holds: Vec<Technique>,
    /// How a test that writes here would be isolated here. Without one it would not run.
    pub writing: Option<Technique>,
    /// Why it would not run. The cause may lie in a component further on.
    pub reason: Option<String>,
    /// Ways to isolate it, if it has none that works.
    pub options: Vec<Remedy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remedy {
    pub technique: Technique,
    /// What must be true of the component. insitu cannot verify it.
    pub only_if: &'static str,
    /// Keys to add to the component. Words in capitals are the user's to fill in.
    pub yaml: String,
}

pub fn advise(system: &System) -> Result<Vec<Advice>, Error> {
    let with_blocks = match System::new(with_block_everywhere(system)) {
        Ok(trial) => isolation_options(&trial)?,
        Err(_) => Vec::new(),
    };
    let advice = system.components.iter().zip(isolation_options(system)?).enumerate();
    let advice = advice.map(|(index, ((name, component), found))| {
        let could_block = with_blocks.get(index).is_some_and(|it| holds(it, Technique::Block));
        let could_forward = !component.calls.is_empty() && component.stores.is_empty();
        let is_usable = |technique: &Technique| {
            component.isolation.is_none_or(|chosen| chosen == *technique)
                && (found.takes_tag || *technique == Technique::Duplicate)
        };
        let techniques = || found.obstacles.iter().map(|&(technique, _)| technique);
        let held: Vec<_> = techniques().filter(|&technique| holds(&found, technique)).collect();
        let is_settled = held.iter().any(is_usable);
        let options = techniques()
            .filter(|technique| !is_settled && is_usable(technique))
            .filter(|&technique| technique != Technique::Block || could_block)
            .filter(|&technique| technique != Technique::Forward || could_forward)
            .map(|technique| remedy(component, technique));
        Advice {
            component: name.clone(),
            options: options.collect(),
            holds: [Technique::ReadOnly]
                .into_iter()
                .chain(component.built_in_test.as_ref().map(|_| Technique::BuiltIn))
                .chain(held)
                .collect(),
            writing: found.writing.clone().ok(),
            reason: found.writing.as_ref().err().map(ToString::to_string),
        }
    });
    Ok(advice.collect())
}

fn holds(found: &IsolationOptions, technique: Technique) -> bool {
    found.obstacles.contains(&(technique, None))
}

fn with_block_everywhere(system: &Definition) -> Definition {
    let mut trial = system.clone();
    trial.tests.clear();
    for component in trial.components.values_mut() {
        component.forwards_tag = true;
        component.block = Some(Block {
            sole_writer: true,
            snapshot: vec!["SAVE".into()],
            restore: vec!["LOAD".into()],
            state: Some(BlockState { files: vec!["PATH".into()], command: Vec::new() }),
            settle: None,
            hold: None,
            release: None,
            max_hold: None,
        });
    }
    trial
}

fn remedy(component: &Component, technique: Technique) -> Remedy {
    let (only_if, yaml) = match technique {
        Technique::Tag => (
            "it keeps tagged data apart, passes the tag on and answers the tag probe",
            "test_aware: true\n".into(),
        ),
        Technique::Block => block(component),
        Technique::Forward => (
            "it is a proxy that keeps no state and passes the tag on",
            "forwards_tag: true\nisolation: forward\n".into(),
        ),
        _ if let Some(store) = component.first_address().and_then(StoreKind::at) => {
            branch(component, store)
        }
        _ => twin(component),
    };
    Remedy { technique, only_if, yaml }
}

fn block(component: &Component) -> (&'static str, String) {
    let block = match &component.block {
        None => {
            "block: { sole_writer: true, snapshot: [SAVE], restore: [LOAD], state: { files: [PATH] } }\n"
        }
        Some(block) if !block.sole_writer => {
            "block: { sole_writer: true } # beside its other keys\n"
        }
        Some(block) if block.state.is_none() => {
            "block: { state: { files: [PATH] } } # beside its other keys\n"
        }
        Some(_) => "",
    };
    if component.calls.is_empty() || component.forwards_tag {
        ("it has a gate, and only requests through that change its state", block.into())
    } else {
        let only_if =
            "it has a gate, only requests through that change its state, and it passes the tag on";
        (only_if, format!("{block}forwards_tag: true\n"))
    }
}

fn branch(component: &Component, store: StoreKind) -> (&'static str, String) {
    let (only_if, login) = match store {
        StoreKind::Postgres => (
            "its data may be copied to a node that has PostgreSQL's server programs",
            "login: { user: READER, password: \"{{ secret.NAME }}\" }\n",
        ),
        StoreKind::Redis => ("its data may be copied to a node that has redis-server", ""),
    };
    (only_if, format!("duplicate: branch\n{}", if component.login.is_none() { login } else { "" }))
}

fn twin(component: &Component) -> (&'static str, String) {
    let only_if = "it runs as a process or a Docker container beside an agent";
    let yaml = match component.first_address() {
        None => "duplicate: { twin: { pid_file: PATH } } # or its `container` or `unit`\n",
        Some(address) if address.is_http() && !address.is_loopback() => {
            "duplicate: twin # for a third party: { stub: [{ path: /PATH, json: {} }] }\n"
        }
        Some(_) => "duplicate: twin\n",
    };
    (only_if, yaml.into())
}
