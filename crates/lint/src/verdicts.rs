//! Paths that reach no verdict, and verdicts that rest on nothing or do not last.

use std::collections::HashMap;

use insitu_model::{Rule, Verdict, step::Action};

use crate::{
    flow::{Flow, Id, Node},
    report::Report,
    variables::only_check_left_out,
};

/// `can_end_unchecked` is false if the parts' paths without a check cannot be taken together.
pub fn review(flow: &Flow<'_>, can_end_unchecked: bool, report: &mut Report) {
    if can_end_unchecked {
        unchecked_paths(flow, report);
    }
    early_verdicts(flow, report);
    retried_failures(flow, report);
}

fn unchecked_paths(flow: &Flow<'_>, report: &mut Report) {
    // What is carried is the last branch on a path that has no check so far.
    let ends = flow.carry(None, |id, branch: Option<Id>| {
        (!flow[id].checks_on_purpose()).then_some(flow[id].is_branch().then_some(id).or(branch))
    });
    let Some(branches) = ends.into_iter().collect::<Option<Vec<_>>>() else {
        if let Some(id) = only_check_left_out(flow) {
            let cause =
                "a path that does not capture its variable leaves this out, and checks nothing";
            let remedy =
                "give that branch the verdict pass, fail or inconc, or check something after it";
            report.warn(Rule::NoVerdict, flow.at(id), cause, remedy);
        }
        return;
    };
    let branch = branches.into_iter().flatten().next();
    let spot = branch.map_or_else(|| flow.whole().key("steps"), |branch| flow.at(branch));
    let remedy = match branch {
        Some(_) => "give the branch the verdict pass, fail or inconc, or check something after it",
        None => "add `expect`, or a step that awaits or reads the effect",
    };
    if !flow.nodes.iter().any(Node::checks) {
        report.error(Rule::NoVerdict, spot, "no step checks anything, so it never passes", remedy);
    } else if branch.is_some() {
        let cause = "on the path through this branch, no step checks anything";
        report.warn(Rule::NoVerdict, spot, cause, remedy);
    } else {
        let cause = "no step checks anything, so it would pass by its clean-up alone";
        report.warn(Rule::NoVerdict, spot, cause, remedy);
    }
}

fn early_verdicts(flow: &Flow<'_>, report: &mut Report) {
    let informed = if flow.parts.len() > 1 { informed(flow) } else { Vec::new() };
    for (id, node) in flow.iter() {
        let step = node.step;
        if step.after.is_some_and(|wait| wait.is_zero()) && step.verdict != Some(Verdict::None) {
            let cause = "this timer gives its verdict before any reply can come";
            let remedy = "give the component time to answer, such as `after: 2s`";
            report.error(Rule::EarlyVerdict, flow.at(id).key("after"), cause, remedy);
        // A timer on a `sync` is a legitimate guard.
        } else if informed.get(id) == Some(&false)
            && (node.checks() || node.halts() && step.after.is_none())
        {
            let cause = "this sets a verdict before any part has talked to a component";
            let remedy = "talk to the component first, and send what it said";
            report.warn(Rule::EarlyVerdict, flow.at(id), cause, remedy);
        }
    }
}

/// For each node, whether anything that a component did can bear on it, through any part.
fn informed(flow: &Flow<'_>) -> Vec<bool> {
    #[derive(PartialEq, Eq, Hash)]
    enum Way<'a> {
        Value(&'a str),
        Meeting(&'a str),
    }
    let mut listeners: HashMap<Way<'_>, Vec<Id>> = HashMap::new();
    let mut waiting = flow.parts.first().map(|main| main.finally.clone()).unwrap_or_default();
    for (id, node) in flow.iter() {
        match node.step.action() {
            Some(Action::Receive(name)) => listeners.entry(Way::Value(name)).or_default().push(id),
            Some(Action::Sync(name)) => listeners.entry(Way::Meeting(name)).or_default().push(id),
            _ => waiting.extend(node.has_target().then_some(id)),
        }
    }
    let mut informed = vec![false; flow.nodes.len()];
    while let Some(id) = waiting.pop() {
        if std::mem::replace(&mut informed[id], true) {
            continue;
        }
        let node = &flow[id];
        waiting.extend(node.successors().flatten());
        // That a branch was not taken tells its siblings something too.
        waiting.extend(node.parent.filter(|_| node.is_branch()));
        let sent = node.step.send.iter().flat_map(|values| values.keys());
        let ways =
            sent.map(|name| Way::Value(name)).chain(node.step.sync.as_deref().map(Way::Meeting));
        waiting.extend(ways.filter_map(|way| listeners.remove(&way)).flatten());
    }
    informed
}

/// A retry is meant for a reply that was missing or wrong. A message or state that must never
/// appear has appeared, whatever the next try shows.
fn retried_failures(flow: &Flow<'_>, report: &mut Report) {
    let forbidding = |(step, _)| {
        flow.branches(step).find(|(_, it)| it.step.after.is_some() && it.checks())?;
        let fails =
            |it: &Node<'_>| it.step.after.is_none() && it.step.verdict == Some(Verdict::Fail);
        flow.branches(step).find(|(_, it)| fails(it))
    };
    if let Some((id, _)) = flow.iter().filter(|_| flow.test.retries > 0).find_map(forbidding) {
        let cause = "this branch fails on what must never happen, but a retry that does not see it again would pass";
        report.warn(Rule::PassOverwritesFail, flow.at(id), cause, "remove `retries`");
    }
}
