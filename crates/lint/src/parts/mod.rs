//! Parallel parts that do nothing, or that keep each other from going on.

mod awaited;
mod channels;
mod explore;

use insitu_model::{Rule, step::Action};

use self::{
    channels::Channels,
    explore::{Deadlock, Explored, MAX_STATES},
};
use super::{
    flow::{Flow, Id},
    report::{Report, Severity},
};

/// Returns whether the parts may all end without a check.
pub fn review(flow: &Flow<'_>, report: &mut Report) -> bool {
    if flow.parts.len() == 1 {
        return true;
    }
    let channels = Channels::new(flow);
    idle_parts(flow, report);
    unreceived_values(flow, &channels, report);
    let explored = explore::explore(flow, &channels);
    if explored.was_cut_short {
        let cause = format!(
            "the parts can interleave in too many ways: the search for deadlocks stopped at its bound of {MAX_STATES} states"
        );
        let remedy = "split the test, or have fewer parts choose by `receive` at one time";
        report.warn(Rule::ReviewLimit, flow.whole().key("parallel"), cause, remedy);
    }
    let is_whole = !explored.was_cut_short && !explored.is_approximate;
    let is_hopeless = is_whole && !explored.can_end;
    if let Some(stuck) = &explored.polling {
        let polls = |&id: &Id| flow[id].action.is_none_or(|action| !action.listens());
        let rule = if stuck.polls.iter().any(polls) { Rule::EndlessLoop } else { Rule::Deadlock };
        let cause = format!(
            "{}, until the timeout: the write that is awaited comes only after that",
            waits(flow, stuck)
        );
        report.warn(rule, flow.at(stuck.first()), cause, "write first, and wait afterwards");
    } else if let Some(stuck) = explored.stuck.as_ref().filter(|it| is_hopeless || !it.is_guessed) {
        let (severity, when) = match is_hopeless {
            true => (Severity::Error, "the parts never get to their end"),
            false => (Severity::Warning, "on some path the parts cannot go on"),
        };
        let cause = format!("{when}: {}", waits(flow, stuck));
        let remedy = "let every path send each awaited value, and come to each `sync` in one order";
        report.note(severity, Rule::Deadlock, flow.at(stuck.first()), cause, remedy);
    } else if is_whole {
        starved_branches(flow, &channels, &explored, report);
    }
    explored.can_end_unchecked
}

fn idle_parts(flow: &Flow<'_>, report: &mut Report) {
    let mut is_busy = vec![false; flow.parts.len()];
    for node in &flow.nodes {
        let only_subscribes = node.step.action().is_some_and(Action::only_subscribes);
        is_busy[node.part] |= node.has_target() && !only_subscribes
            || node.step.send.is_some()
            || node.checks()
            || node.halts();
    }
    for part in (1..flow.parts.len()).filter(|&part| !is_busy[part]) {
        let name = flow.parts[part].name;
        let cause =
            format!("the part `{name}` asks no component, sends nothing and checks nothing");
        report.warn(Rule::IdlePart, flow.at_part(part), cause, "give it work, or remove it");
    }
}

fn unreceived_values(flow: &Flow<'_>, channels: &Channels<'_>, report: &mut Report) {
    for (id, node) in flow.iter() {
        for name in node.step.send.iter().flat_map(|values| values.keys()) {
            if channels.receivers(name).all(|part| part == node.part) {
                let (spot, cause) =
                    (flow.at(id).keys(["send", name]), format!("no other part receives `{name}`"));
                report.warn(Rule::UnusedVariable, spot, cause, "add a `receive`, or remove it");
            }
        }
    }
}

fn starved_branches(
    flow: &Flow<'_>,
    channels: &Channels<'_>,
    explored: &Explored,
    report: &mut Report,
) {
    for (id, node) in flow.iter().filter(|(id, node)| node.is_branch() && !explored.visited[*id]) {
        if let (Some(Action::Receive(name)), Some(step)) = (node.action, node.parent)
            && explored.visited[step]
            && channels.is_sent_by_steps_alone(name)
        {
            let cause = format!(
                "this branch is never taken: no `{name}` that it accepts can have been sent by then"
            );
            let remedy = "send it earlier, or correct what the branch expects";
            report.error(Rule::UnreachableBranch, flow.at(id), cause, remedy);
        }
    }
}

fn waits(flow: &Flow<'_>, stuck: &Deadlock) -> String {
    const LISTED: usize = 4;
    let each = stuck.polls.iter().chain(&stuck.waits).take(LISTED).map(|&id| {
        let in_branches = || flow.branches(id).find_map(|(_, branch)| branch.action);
        let action = flow[id].action.or_else(in_branches);
        let polls = action.is_some_and(|action| action.has_target() && !action.listens());
        let (part, verb) =
            (flow.parts[flow[id].part].name, if polls { "polls" } else { "waits at" });
        format!("`{part}` {verb} `{}`", action.map(|action| action.to_string()).unwrap_or_default())
    });
    let mut each: Vec<_> = each.collect();
    match (stuck.polls.len() + stuck.waits.len()).saturating_sub(LISTED) {
        0 if each.len() < flow.parts.len() => {
            each.push("the others are through their steps".into())
        }
        0 => {}
        more => each.push(format!("{more} more wait")),
    }
    each.join(", ")
}
