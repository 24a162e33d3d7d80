//! Branches and steps that can never be taken, and expectations that nothing can meet.

use insitu_model::{Period, Rule};

use crate::{
    claims::Claims,
    codes::Codes,
    flow::{Flow, Id},
    names::Names,
    report::Report,
};

/// Each branch is compared with this many of the first.
const MAX_COMPARISONS: usize = 256;

struct Branch {
    id: Id,
    request_key: String,
    claims: Claims,
    within: Option<Period>,
}

pub fn review(flow: &Flow<'_>, report: &mut Report) {
    for (id, node) in flow.iter() {
        if !node.branches.is_empty() {
            compare_replies(flow, id, report);
            compare_timers(flow, id, report);
        } else if !node.is_branch() && node.expects() {
            let claims = Claims::of(node, &Names::default());
            refuse_impossible(flow, id, &claims, Rule::ImpossibleLimit, report);
        }
    }
    dead_ends(flow, report);
}

fn refuse_impossible(flow: &Flow<'_>, id: Id, claims: &Claims, rule: Rule, report: &mut Report) {
    for claim in claims.0.values().filter(|claim| claim.fact.is_impossible()) {
        let cause = format!("the rules for {claim} exclude each other, so no reply meets them");
        let remedy = "correct them, or put choices under `any_of`";
        report.error(rule, flow.at(id).keys(&claim.keys), cause, remedy);
    }
}

fn compare_replies(flow: &Flow<'_>, step: Id, report: &mut Report) {
    let names = Names::default();
    let mut rivals: Vec<Branch> = Vec::new();
    for (id, node) in flow.branches(step).filter(|(_, node)| node.step.after.is_none()) {
        let within = node.step.expect.as_ref().and_then(|expect| expect.within);
        let claims = Claims::of(node, &names);
        let branch = Branch { id, request_key: names.request_key(flow, id), claims, within };
        if branch.claims.0.values().any(|claim| claim.fact.is_impossible()) {
            refuse_impossible(flow, id, &branch.claims, Rule::UnreachableBranch, report);
            continue;
        }
        let shadows = shadows(&rivals, &branch);
        if !shadows.is_empty() {
            report_hidden(flow, id, &shadows, "every reply that this one would", report);
        } else if rivals.len() < MAX_COMPARISONS {
            rivals.push(branch);
        }
    }
    if rivals.len() == MAX_COMPARISONS && flow[step].branches.len() > MAX_COMPARISONS + 1 {
        let cause = format!("each branch was compared only with the first {MAX_COMPARISONS}");
        let remedy = "choose in two steps, with an `alt` under `then`";
        report.warn(Rule::ReviewLimit, flow.at(step).key("alt"), cause, remedy);
    }
}

/// The earlier branches that leave no reply to this one: one alone, or several by their statuses.
fn shadows(rivals: &[Branch], branch: &Branch) -> Vec<Id> {
    let rivals = rivals.iter().filter(|rival| {
        let is_as_patient = |limit| branch.within.is_some_and(|own| own <= limit);
        rival.request_key == branch.request_key && rival.within.is_none_or(is_as_patient)
    });
    if let Some(rival) = rivals.clone().find(|rival| branch.claims.imply(&rival.claims)) {
        return vec![rival.id];
    }
    let Some(mut left) = branch.claims.codes() else { return Vec::new() };
    let mut shadows = Vec::new();
    for rival in rivals.filter(|rival| rival.claims.0.len() == 1) {
        let taken: Codes = rival.claims.codes().unwrap_or_default().and(left);
        shadows.extend((!taken.is_empty()).then_some(rival.id));
        left = left.without(taken);
    }
    if left.is_empty() { shadows } else { Vec::new() }
}

fn compare_timers(flow: &Flow<'_>, step: Id, report: &mut Report) {
    let timers = || flow.branches(step).filter_map(|(id, node)| Some((node.step.after?, id)));
    let Some((wait, first)) = timers().min() else { return };
    for (_, id) in timers().filter(|(_, id)| *id != first) {
        report_hidden(flow, id, &[first], &format!("its turn first, after {wait}"), report);
    }
}

fn report_hidden(flow: &Flow<'_>, id: Id, shadows: &[Id], what: &str, report: &mut Report) {
    let numbers: Vec<_> = shadows.iter().map(|&it| (flow[it].index + 1).to_string()).collect();
    let takers = match numbers.as_slice() {
        [one] => format!("branch {one} takes {what}"),
        several => format!("branches {} take {what}", several.join(", ")),
    };
    let remedy = match flow[id].step.after {
        Some(_) => "keep one timer",
        None => "put the narrower branch first, or remove it",
    };
    match flow[id].step.verdict {
        Some(verdict) if flow[id].halts() && shadows.iter().any(|&it| !flow[it].halts()) => {
            let cause = format!("{takers}, so the test goes on where this one says {verdict}");
            report.error(Rule::PassOverwritesFail, flow.at(id), cause, remedy);
        }
        _ => {
            let cause = format!("this branch is never taken: {takers}");
            report.error(Rule::UnreachableBranch, flow.at(id), cause, remedy);
        }
    }
}

/// An `alt` from which no path goes on.
fn dead_ends(flow: &Flow<'_>, report: &mut Report) {
    let mut goes_on = vec![true; flow.nodes.len()];
    for id in (0..flow.nodes.len()).rev() {
        let node = &flow[id];
        goes_on[id] = match node.branches.as_slice() {
            [] => !node.halts() && node.then.iter().all(|&step| goes_on[step]),
            branches => branches.iter().any(|&branch| goes_on[branch]),
        };
    }
    let remedy = "let a branch pass, or say `verdict: none`";
    let outer = flow.parts.iter().map(|part| (&part.steps, true));
    for (steps, is_outer) in outer.chain(flow.nodes.iter().map(|node| (&node.then, false))) {
        let mut rest = steps.iter().skip_while(|&&step| goes_on[step]);
        match (rest.next(), rest.next()) {
            (Some(_), Some(&dead)) => {
                let cause = "this step is never taken: each branch before it ends the test";
                report.error(Rule::UnreachableBranch, flow.at(dead), cause, remedy);
            }
            (Some(&last), None) if is_outer => {
                let cause = "each branch ends in fail or inconc, so the test never passes";
                report.error(Rule::NoVerdict, flow.at(last), cause, remedy);
            }
            _ => {}
        }
    }
}
