//! Drafts a system from the servers and containers that run.

use std::collections::HashMap;

use insitu_model::{Running, SeenCall};

use crate::{
    Location,
    draft::{Check, Draft, DraftComponent, Watch},
    files::Files,
    protocol, render,
};

const PREFACE: &str = "\
# Remove what is no part of the system, and give each component its name. Every dependency is under
# `calls`, which assumes that it may be written to. A process that listens nowhere is not listed.
";

/// The text of a system file. The same servers get the same names, whatever the calls.
pub fn from_running(name: &str, all: &[Running], calls: &[SeenCall]) -> String {
    let mut uses = HashMap::<&str, usize>::new();
    all.iter().for_each(|it| *uses.entry(&it.name).or_default() += 1);
    let parts = all.iter().map(|running| component(running, uses[&*running.name] > 1)).collect();
    let source = Location::of("what was listening".as_ref());
    let mut draft = Draft { name: name.into(), source, parts };
    draft.finish(&Files::default());
    let names = draft.parts.iter().enumerate().map(|(index, part)| (part.name.clone(), index));
    let positions: HashMap<_, _> = names.collect();
    for (&from, &to) in
        calls.iter().filter_map(|it| positions.get(&it.from).zip(positions.get(&it.to)))
    {
        draft.parts[from].calls.entry(to).or_default().insert("seen".into());
    }
    render::system(&draft, PREFACE)
}

fn component(running: &Running, has_namesake: bool) -> DraftComponent {
    let name = match running.addresses.first().filter(|_| has_namesake) {
        Some((address, _)) => format!("{}-{}", running.name, address.port()),
        None => running.name.clone(),
    };
    let what = running.program.as_deref().unwrap_or("its program is hidden");
    let mut part = DraftComponent::new(&name, &Location::of(what.as_ref()));
    let of_program = running.program.as_deref().and_then(protocol::of_program);
    let mut addresses = running.addresses.iter().map(|&(address, inside)| {
        let (scheme, is_http) = protocol::of(inside, None, of_program);
        (format!("{scheme}://{address}"), is_http)
    });
    if let Some((address, is_http)) = addresses.next() {
        part.check =
            Some((if is_http { Check::Answers } else { Check::Connects }, part.place.clone()));
        part.address = Some(address);
    }
    part.also_at = addresses.map(|(address, _)| address).collect();
    part.node.clone_from(&running.node);
    let compose = running
        .compose
        .clone()
        .map(|it| Watch::Compose { project: it.project, service: it.service });
    part.watch = compose.or(running.container.clone().map(Watch::Container));
    part
}
