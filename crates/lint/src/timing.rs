//! Waits that have no limit, and limits that the timeouts leave no room for.

use std::time::Duration;

use insitu_model::{DEFAULT_TIMEOUT, Period, Rule, Verdict, step::Action};

use crate::{
    flow::{Flow, Id, Node},
    report::{Report, Severity},
};

const RAISE: &str = "shorten it, or raise that timeout";

pub fn review(flow: &Flow<'_>, report: &mut Report) {
    let cleanup = flow.test.cleanup_time();
    let whole = |node: &Node<'_>| {
        Period(*flow.test.timeout + if node.in_finally { cleanup } else { Duration::ZERO })
    };
    for (id, node) in flow.iter() {
        limits(flow, id, whole(node), report);
        if waits_without_timer(flow, id) {
            let cause = format!(
                "if nothing comes, this waits until the test's {} are used up",
                flow.test.timeout
            );
            let remedy = match node.branches.as_slice() {
                [] => "add `timeout: 2s`, or `within` under `expect`",
                _ => "add a branch such as { after: 2s, verdict: fail }",
            };
            report.warn(Rule::WaitWithoutTimer, flow.at(id), cause, remedy);
        }
    }
    // What is carried is the least time that has gone by.
    let ends =
        flow.carry(Duration::ZERO, |id, spent| delay(flow, id, spent, whole(&flow[id]), report));
    let (rows, timeout) = (flow.test.parameters.len(), flow.test.timeout);
    let round = ends.into_iter().flatten().max().unwrap_or_default();
    if rows > 1 && round.as_secs_f64() * rows as f64 >= (*timeout + cleanup).as_secs_f64() {
        let cause = format!(
            "each of the {rows} rows waits for {}, and the timeout of {timeout} is for all together",
            Period(round)
        );
        let spot = flow.whole().key("parameters");
        report.error(Rule::ImpossibleLimit, spot, cause, "raise the test's `timeout`");
    }
}

/// A `receive` needs no timer, as it ends when the other parts do.
fn waits_without_timer(flow: &Flow<'_>, id: Id) -> bool {
    let (node, step) = (&flow[id], flow[id].step);
    let is_open = match step.action() {
        _ if node.is_branch() => false,
        Some(action) => {
            let within = step.expect.as_ref().and_then(|expect| expect.within);
            action.listens() && node.has_target() && within.is_none()
        }
        None => {
            flow.branches(id).any(|(_, branch)| branch.has_target())
                && step.alt.iter().all(|branch| branch.after.is_none())
        }
    };
    // An explicit test timeout is a sufficient limit for the last step.
    let is_timed_by_test = flow.test.timeout != DEFAULT_TIMEOUT
        && flow.test.parameters.len() < 2
        && flow.parts[node.part].steps.last() == Some(&id);
    is_open && step.timeout.is_none() && step.eventually.is_none() && !is_timed_by_test
}

fn limits(flow: &Flow<'_>, id: Id, whole: Period, report: &mut Report) {
    let (node, step) = (&flow[id], flow[id].step);
    let owner = node.parent.filter(|_| node.is_branch()).map_or(step, |it| flow[it].step);
    let mut judge = |keys: &[&str], limit: Option<Period>, own_timeout: Option<Period>| {
        let (Some(limit), Some(key)) = (limit, keys.last()) else { return };
        let beyond = |whose, timeout| {
            format!(
                "`{key}: {limit}` can never apply: the {whose} timeout of {timeout} ends the wait first"
            )
        };
        let (cause, remedy) = match own_timeout {
            _ if limit.is_zero() => (
                format!("`{key}: {limit}` leaves no time for a reply"),
                "write a time such as 500ms",
            ),
            Some(timeout) if limit > timeout => (beyond("step's", timeout), RAISE),
            _ if limit > whole => (beyond("test's", flow.test.timeout), RAISE),
            _ => return,
        };
        report.error(Rule::ImpossibleLimit, flow.at(id).keys(keys), cause, remedy);
    };
    judge(&["timeout"], step.timeout, None);
    judge(&["eventually"], step.eventually, None);
    judge(&["expect", "within"], step.expect.as_ref().and_then(|it| it.within), owner.timeout);
    if let Some(it) = &step.latency {
        let named =
            [("p50", it.p50), ("p90", it.p90), ("p95", it.p95), ("p99", it.p99), ("max", it.max)];
        named.into_iter().for_each(|(key, limit)| judge(&["latency", key], limit, step.timeout));
    }
}

/// The time that has gone by after a node. `None` if there is not so much.
fn delay(
    flow: &Flow<'_>,
    id: Id,
    spent: Duration,
    whole: Period,
    report: &mut Report,
) -> Option<Duration> {
    let (node, step) = (&flow[id], flow[id].step);
    let (key, wait, own_limit) = match (step.action(), step.after, node.parent) {
        (Some(Action::Wait(wait)), ..) => ("wait", wait, step.timeout),
        (_, Some(wait), Some(owner)) => {
            ("after", wait, flow[owner].step.eventually.or(flow[owner].step.timeout))
        }
        _ => return Some(spent),
    };
    let timeout = flow.test.timeout;
    let cause = match own_limit {
        Some(limit) if wait > limit => format!("the step gives up after {limit}"),
        _ if spent + *wait < *whole => return Some(spent + *wait),
        _ if spent.is_zero() => format!("the test's timeout is {timeout}"),
        _ => format!("earlier waits take {} of the test's {timeout}", Period(spent)),
    };
    // The step fails without this timer too.
    let fails_anyway = step.verdict == Some(Verdict::Fail);
    let severity = if fails_anyway { Severity::Warning } else { Severity::Error };
    let cause = format!("`{key}: {wait}` never runs out, as {cause}");
    report.note(severity, Rule::ImpossibleLimit, flow.at(id).key(key), cause, RAISE);
    None
}
