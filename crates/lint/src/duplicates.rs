//! Tests that differ only in names, order of keys, timeout or needs.

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt::Write,
};

use insitu_model::Rule;
use serde_json::Value;

use crate::{
    codes::Codes,
    flow::{Flow, Node},
    names::Names,
    report::Report,
};

pub fn review(flows: &[Flow<'_>], report: &mut Report) {
    let mut first_of = HashMap::new();
    for flow in flows.iter().filter(|flow| !flow.silences(Rule::DuplicateTest)) {
        match first_of.entry(spelling(flow)) {
            Entry::Vacant(entry) => _ = entry.insert(flow.name),
            Entry::Occupied(first) => {
                let cause =
                    format!("it covers, sends and expects just what `{}` does", first.get());
                let remedy = "remove one, or change what was meant to differ";
                report.warn(Rule::DuplicateTest, flow.whole(), cause, remedy);
            }
        }
    }
}

fn spelling(flow: &Flow<'_>) -> String {
    let (test, mut names) = (flow.test, Names::default());
    let (mut covers, mut avoided) = (test.covers.clone(), test.never_reaches.clone());
    covers.sort_unstable();
    avoided.sort_unstable();
    let nodes: Vec<_> = test.parallel.values().map(|part| &part.node).collect();
    let mut spelling =
        names.spell(&(covers, avoided, nodes, &test.parameters, &test.tls, test.writes()));
    // These take their names from outside the steps.
    let columns = test.parameters.iter().take(1).flat_map(|row| row.keys()).map(String::as_str);
    for name in columns.chain(flow.nodes.iter().filter_map(|node| node.step.receive.as_deref())) {
        names.set(name, name.into());
    }
    for (id, node) in flow.iter() {
        let step = node.step;
        let place = (node.part, node.in_finally, node.parent, node.is_branch());
        let pace = (step.eventually, step.timeout, step.after, step.verdict, &step.latency);
        let (request_key, expect) =
            (names.request_key(flow, id), names.spell(&expectation(node, &names)));
        let _ = write!(spelling, "\n{place:?}{request_key}{expect}{pace:?}");
        let mut captures: Vec<_> =
            step.capture.iter().map(|(name, source)| (names.spell(source), name)).collect();
        captures.sort_unstable();
        for (source, name) in captures {
            let _ = write!(spelling, "{source}{}", names.number(name));
        }
    }
    spelling
}

/// In canonical form: without the default status, and without a lone `equals`.
fn expectation(node: &Node<'_>, names: &Names<'_>) -> Option<Value> {
    let expect = node.step.expect.as_deref()?;
    let Ok(Value::Object(mut keys)) = serde_json::to_value(expect) else { return None };
    let status = expect.status.as_ref().or(expect.exit_code.as_ref());
    // A branch that expects nothing is the `else`.
    if let (Some(status), Some(action), false) = (status, node.action, node.is_branch())
        && Codes::success(action)
            .is_some_and(|usual| Codes::of(status, action, names) == Some(usual))
    {
        keys.retain(|key, _| key != "status" && key != "exit_code");
    }
    for (key, value) in &mut keys {
        match (key.as_str(), value) {
            ("json" | "headers", Value::Object(matchers)) => {
                matchers.values_mut().for_each(shorten)
            }
            (_, matcher) => shorten(matcher),
        }
    }
    (!keys.is_empty() || node.is_branch()).then(|| keys.into())
}

fn shorten(matcher: &mut Value) {
    if matcher.as_object().is_some_and(|rules| rules.len() == 1)
        && let Some(value) = matcher.get_mut("equals").filter(|value| !value.is_object())
    {
        *matcher = value.take();
    }
}
