//! Digests of a model's parts, by which `apply` sees which tests a change goes through.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use insitu_model::Model;
use serde::Serialize;

use crate::{
    expression::Time,
    machine::{Machine, Move},
};

pub struct Digests<'a> {
    machine: &'a Machine<'a>,
    /// Of the settings that bear on every test.
    shared: String,
    transitions: Vec<String>,
}

fn digest(value: &impl Serialize) -> String {
    blake3::hash(&serde_json::to_vec(value).unwrap_or_default()).to_hex()[..16].into()
}

impl<'a> Digests<'a> {
    pub fn of(machine: &'a Machine<'a>) -> Self {
        let Model { states, observe, fresh, seed, timeout, needs, never_reaches, tls, .. } =
            machine.model;
        let shared =
            digest(&(states.first(), observe, fresh, seed, timeout, needs, never_reaches, tls));
        let of_transition = |index: usize| {
            digest(&(&shared, machine.transitions[index].form, starting_values(machine, index)))
        };
        let transitions = (0..machine.transitions.len()).map(of_transition).collect();
        Self { machine, shared, transitions }
    }

    pub fn of_walk(&self, moves: &[Move], purpose: Option<&str>) -> Vec<(String, String)> {
        let taken: IndexSet<usize> = moves.iter().map(|by| by.transition).collect();
        let transitions = taken.into_iter().map(|index| {
            let name = self.machine.transitions[index].name;
            (format!("transition {name}"), self.transitions[index].clone())
        });
        let purpose = purpose.map(|name| {
            let events = self.machine.model.purposes.get(name);
            (format!("purpose {name}"), digest(&(&self.shared, events)))
        });
        purpose.into_iter().chain(transitions).collect()
    }
}

/// Of the variables that a transition names.
fn starting_values(machine: &Machine<'_>, index: usize) -> Vec<serde_json::Value> {
    let (transition, names) = (&machine.transitions[index], machine.names(index, Time::Before));
    let mut slots = BTreeSet::new();
    let assigned = transition.assignments.iter().flat_map(|one| [&one.target, &one.value]);
    for expression in transition.locals.values().chain(&transition.guard).chain(assigned) {
        expression.add_reads(&mut slots);
    }
    let mut holes = Vec::new();
    for step in &transition.form.steps {
        step.walk(&mut |step| step.templates(&mut |template| holes.extend(template.variables())));
    }
    for name in holes {
        slots.extend(names.table(name).into_iter().flat_map(|table| table.slots.clone()));
        names.find(name).iter().for_each(|named| named.add_reads(&mut slots));
    }
    slots.into_iter().map(|slot| machine.constants.json(machine.start.values[slot])).collect()
}
