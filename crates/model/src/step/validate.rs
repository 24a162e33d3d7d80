//! Checks steps in the order in which they run. A key that would be ignored is an error, as it
//! could let a test pass on less than its author believes.

use std::{collections::HashSet, path::Component};

use indexmap::IndexSet;

use super::{
    ADD_AN_ACTION, Action, Generated, Latency, Protocol, ReplyKind, Step, status::check_status,
};
use crate::{Checker, Definition, Rule, Template, Test, Verdict, suggest};

const MAX_REPEATS: u32 = 1_000_000;
/// A mistyped variable is compared with this many of the latest.
const MAX_SUGGESTED: usize = 100;

/// What is known at one point of a part's steps.
pub(crate) struct StepValidator<'a> {
    pub system: &'a Definition,
    pub test: &'a Test,
    /// The values that other parts send, and their `sync` points.
    pub sent_by_others: HashSet<&'a str>,
    pub synced_by_others: HashSet<&'a str>,
    /// In the order in which they got their first value.
    pub variables: IndexSet<&'a str>,
}

/// Reports each of `keys` that is given.
fn refuse(keys: &[(&str, bool)], why: &str, remedy: &str, checker: &mut Checker) {
    for (key, _) in keys.iter().filter(|(_, given)| *given) {
        checker.report_at(key, format!("`{key}` {why}"), remedy);
    }
}

impl<'a> StepValidator<'a> {
    pub fn steps(&mut self, key: &str, steps: &'a [Step], checker: &mut Checker) {
        checker.each(key, steps, |step, checker| {
            if !checker.has_enough() {
                self.step(step, checker);
            }
        });
    }

    fn step(&mut self, step: &'a Step, checker: &mut Checker) {
        let of_branches = [
            ("after", step.after.is_some()),
            ("verdict", step.verdict.is_some()),
            ("reason", step.reason.is_some()),
            ("then", !step.then.is_empty()),
        ];
        refuse(&of_branches, "belongs to a branch", "put the step under `alt`", checker);
        self.action(step, checker);
        if step.alt.is_empty() {
            let Some(action) = step.action() else {
                return checker.report("this step does nothing", ADD_AN_ACTION);
            };
            self.reply(step, action, checker);
        } else {
            self.alt(step, checker);
        }
        self.pace(step, checker);
    }

    fn action(&mut self, step: &'a Step, checker: &mut Checker) {
        if let Some(second) = step.second_action() {
            checker.report_at(second.key(), "a step has one action", "start a new step with `- `");
        }
        let action = step.action();
        if action.is_some_and(Action::has_target) {
            self.target(step, checker);
        } else {
            let keys = [("at", step.at.is_some()), ("read_only", step.read_only)];
            refuse(&keys, "is for an action that talks to a component", "move it there", checker);
        }
        for file in step.files() {
            if !file.components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir)) {
                let cause = format!("{} is outside the test's folder", file.display());
                let key = action.map_or("expect", Action::key);
                checker.report_at(key, cause, "give the test a `folder` that holds it");
            }
        }
        let Some(action) = action else { return };
        checker.within(action.key(), |checker| {
            let own = action.protocol().map_or(&[][..], Protocol::variables);
            step.action_templates(&mut |template| self.template(template, own, checker));
            match action.protocol() {
                Some(protocol) => protocol.validate(checker),
                None => self.coordination(action, checker),
            }
        });
    }

    fn target(&self, step: &Step, checker: &mut Checker) {
        let Some(name) = self.test.target_of(step) else { return };
        let Some(component) = self.system.components.get(name) else {
            if step.at.is_some() {
                let known = self.system.components.keys().map(String::as_str);
                checker.report_at(
                    "at",
                    format!("no component is named `{name}`"),
                    suggest(name, known),
                );
            }
            return;
        };
        let address = component.first_address();
        if address.is_none() && step.exec.is_none() && self.test.starts_programs() {
            let remedy = "give that component an `address`";
            checker.report(format!("`{name}` has no address to send this to"), remedy);
        }
        let needs_http = step.action().map(Action::reply) == Some(ReplyKind::Response);
        if let Some(address) = address.filter(|address| needs_http && !address.is_http()) {
            let cause = format!("`{name}` is at {address}, which does not speak HTTP");
            checker.report(cause, "use another kind of step, or name another component with `at`");
        }
        let Some(protocol) = step.protocol() else { return };
        if let (Some(address), schemes @ [usual, ..]) = (address, protocol.schemes())
            && !schemes.contains(&address.scheme())
        {
            let cause = format!("`{name}` is at {address}, and this step needs {usual}://");
            checker.report(cause, "name another component with `at`");
        }
        if (step.read_only || self.test.read_only) && protocol.needs_copy() {
            let cause = "this step changes stored data, so it runs only on a copy";
            checker.by_rule(Rule::ReadOnlyWrites, |checker| {
                checker.report(cause, "remove `read_only`, and give the component a `duplicate`")
            });
        }
    }

    fn coordination(&mut self, action: Action<'a>, checker: &mut Checker) {
        match action {
            Action::Send(_) if self.test.parallel.is_empty() => {
                checker.report("there is no other part to send to", "add one under `parallel`");
            }
            Action::Send(values) => {
                for (name, value) in values.iter() {
                    check_variable_name(name, checker);
                    value.templates(&mut |template| {
                        if template.variables().any(|name| name.starts_with("secret.")) {
                            let remedy = "name the secret in the part that needs it";
                            checker.report_at(name, "a secret never leaves its node", remedy);
                        }
                    });
                }
            }
            Action::Receive(name) => {
                if !self.sent_by_others.contains(name) {
                    let remedy = suggest(name, sorted(&self.sent_by_others));
                    let cause = format!("no other part sends `{name}`");
                    checker.by_rule(Rule::Deadlock, |checker| checker.report(cause, remedy));
                }
                self.variables.insert(name);
            }
            Action::Sync(name) if !self.synced_by_others.contains(name) => {
                let remedy = suggest(name, sorted(&self.synced_by_others));
                let cause = format!("no other part has a `sync` named `{name}`");
                checker.by_rule(Rule::Deadlock, |checker| checker.report(cause, remedy));
            }
            _ => {}
        }
    }

    pub fn template(&self, template: &Template, own: &[&str], checker: &mut Checker) {
        for name in template.variables() {
            let is_secret = name.strip_prefix("secret.").is_some_and(|name| !name.is_empty());
            let is_given = self.variables.contains(name) || own.contains(&name);
            if !is_secret && !is_given && Generated::parse(name).is_none() {
                let latest = self.variables.iter().rev().take(MAX_SUGGESTED);
                let known = latest.chain(own).copied();
                let cause = format!("no earlier step or parameter gives `{name}` a value");
                let mut remedy = suggest(name, known);
                if remedy.starts_with("use") {
                    remedy.insert_str(0, "capture it in an earlier step, or ");
                }
                checker.by_rule(Rule::UndefinedVariable, |checker| checker.report(cause, remedy));
            }
        }
    }

    /// Checks `expect` and `capture` against what the reply to `action` has.
    fn reply(&mut self, step: &'a Step, action: Action<'_>, checker: &mut Checker) {
        let kind = action.reply();
        let (is_request, is_program) =
            (kind == ReplyKind::Response, kind == ReplyKind::ProgramOutput);
        let has_headers = is_request || matches!(kind, ReplyKind::Message | ReplyKind::Answer);
        let lacks = || format!("has no meaning for this `{}` step", action.key());
        if matches!(kind, ReplyKind::Nothing | ReplyKind::ProgramCases) {
            let keys = [("expect", step.expect.is_some()), ("capture", !step.capture.is_empty())];
            return refuse(&keys, &lacks(), "move it to a step that gets a reply", checker);
        }
        checker.within("expect", |checker| {
            let Some(expect) = &step.expect else { return };
            let keys = [
                ("status", expect.status.is_some() && !is_request),
                ("headers", !expect.headers.is_empty() && !has_headers),
                ("body", expect.body.is_some() && is_program),
                (
                    "certificate_days",
                    expect.certificate_days.is_some() && (is_program || !action.has_target()),
                ),
                ("exit_code", expect.exit_code.is_some() && !is_program),
                ("stdout", expect.stdout.is_some() && !is_program),
                ("stderr", expect.stderr.is_some() && !is_program),
            ];
            if keys.iter().any(|(_, given)| *given) {
                let remedy =
                    if is_program { "use exit_code, stdout, stderr or json" } else { "remove it" };
                refuse(&keys, &lacks(), remedy, checker);
            }
            for name in expect.headers.keys() {
                if http::HeaderName::from_bytes(name.as_bytes()).is_err() {
                    let cause = format!("`{name}` cannot name a header");
                    checker.report_at("headers", cause, "use letters, digits and `-`");
                }
            }
            check_status(expect, action, checker);
            for path in expect.json.keys() {
                checker.within("json", |checker| {
                    checker.within(path.template(), |checker| path.check_new(checker))
                });
            }
        });
        step.reply_templates(&mut |template| self.template(template, &[], checker));
        for (name, capture) in step.capture.iter() {
            checker.within("capture", |checker| {
                check_variable_name(name, checker);
                if let Some(path) = &capture.json {
                    checker.within(name, |checker| {
                        checker.within("json", |checker| path.check_new(checker))
                    });
                }
                if capture.json.is_some() && capture.xpath.is_some() {
                    checker.report_at(name, "a value has one source", "keep `json` or `xpath`");
                }
                let is_of_body = capture.json.is_some() || capture.xpath.is_some();
                if capture.header.is_some() && (is_of_body || !has_headers) {
                    checker.report_at(name, "this cannot come from a header", "remove `header`");
                }
            });
            self.variables.insert(name);
        }
    }

    /// Checks the keys that take a step more than once.
    fn pace(&self, step: &Step, checker: &mut Checker) {
        let asks = step.action().is_some_and(|action| action.has_target() && !action.listens());
        let repeats = [("repeat", step.repeat.is_some()), ("latency", step.latency.is_some())];
        if !asks || !step.alt.is_empty() || step.eventually.is_some() {
            let why = "is for a request without `alt` or `eventually`";
            refuse(&repeats, why, "move it to such a step", checker);
        }
        if step.repeat.is_some_and(|times| !(1..=MAX_REPEATS).contains(&times)) {
            checker.report_at("repeat", "this is out of range", format!("use 1 to {MAX_REPEATS}"));
        }
        if step.latency.is_some() && step.repeat.is_none() {
            checker.report_at("latency", "one request gives no percentiles", "add `repeat: 100`");
        }
        if step.latency.as_deref() == Some(&Latency::default()) {
            checker.report_at("latency", "this sets no limit", "add one, such as `p95: 50ms`");
        }
        if step.eventually.is_some() && step.writes() && !self.test.read_only {
            let remedy = "poll with a later step, or say `read_only: true` if this one only reads";
            checker.report_at("eventually", "polling would repeat a write", remedy);
        }
        if step.action().is_none_or(|action| !action.has_target() && !action.listens()) {
            let keys = [("eventually", step.eventually.is_some())];
            refuse(&keys, "is for a step that gets a reply", "use `timeout`", checker);
        }
    }

    fn alt(&mut self, step: &'a Step, checker: &mut Checker) {
        let keys = [("expect", step.expect.is_some()), ("capture", !step.capture.is_empty())];
        refuse(&keys, "cannot stand beside `alt`", "move it into a branch", checker);
        if step.action().is_some_and(|action| action.listens() || !action.has_target()) {
            checker.report_at(
                "alt",
                "this action gets no reply to choose by",
                "move it into a branch",
            );
        }
        if step.action().is_none() && step.alt.iter().all(|branch| branch.after.is_some()) {
            checker.by_rule(Rule::EarlyVerdict, |checker| {
                checker.report_at("alt", "timers alone check nothing", "add a branch that acts")
            });
        }
        let (known_before, mut given) = (self.variables.len(), Vec::new());
        checker.each("alt", &step.alt, |branch, checker| {
            self.branch(branch, step.action(), checker);
            given.extend(self.variables.drain(known_before..));
        });
        self.variables.extend(given);
    }

    fn branch(&mut self, branch: &'a Step, shared: Option<Action<'a>>, checker: &mut Checker) {
        let of_steps = [
            ("alt", !branch.alt.is_empty()),
            ("eventually", branch.eventually.is_some()),
            ("timeout", branch.timeout.is_some()),
            ("repeat", branch.repeat.is_some()),
            ("latency", branch.latency.is_some()),
        ];
        refuse(&of_steps, "cannot be in a branch", "move it to a step under `then`", checker);
        self.action(branch, checker);
        let looks = branch.expect.is_some() || !branch.capture.is_empty();
        match (branch.after, branch.action(), shared) {
            (Some(_), None, _) if !looks => {}
            (Some(_), ..) => {
                checker.report_at("after", "a timer is a branch of its own", "split it off")
            }
            (None, None, Some(shared)) => self.reply(branch, shared, checker),
            (None, None, None) => {
                checker.report("this branch waits for nothing", "add an action or `after`")
            }
            (None, Some(own), Some(_)) => {
                let cause = "the branches choose by the reply to the step's own action";
                checker.report_at(own.key(), cause, "move this one under `then`");
            }
            (None, Some(own), None) => {
                let polls = matches!(
                    own.reply(),
                    ReplyKind::Response
                        | ReplyKind::Answer
                        | ReplyKind::Rows
                        | ReplyKind::ProgramOutput
                );
                if !own.listens() && (!polls || (branch.writes() && !self.test.read_only)) {
                    let cause = "a branch is tried again and again, so it may only read or listen";
                    checker.report_at(
                        own.key(),
                        cause,
                        "put the action beside `alt`, or before it",
                    );
                }
                self.reply(branch, own, checker);
            }
        }
        match branch.verdict {
            None if branch.action().is_none() && branch.expect.is_none() => {
                let remedy = "add `verdict:` with pass, fail, inconc or none";
                checker.by_rule(Rule::NoVerdict, |checker| {
                    checker.report("this branch expects nothing, so its meaning is unknown", remedy)
                });
            }
            Some(Verdict::Error) => {
                let cause = "`error` is kept for faults of the test system";
                checker.report_at("verdict", cause, "use fail or inconc");
            }
            Some(Verdict::Fail | Verdict::Inconc) if !branch.then.is_empty() => {
                let cause = "the test ends with this verdict, so these steps would never run";
                let mut passes = false;
                branch.walk(&mut |step| passes |= step.verdict == Some(Verdict::Pass));
                let rule = if passes { Rule::PassOverwritesFail } else { Rule::UnreachableBranch };
                checker.by_rule(rule, |checker| {
                    checker.report_at("then", cause, "move them to `finally`")
                });
            }
            _ => {}
        }
        self.steps("then", &branch.then, checker);
    }
}

fn sorted<'a>(names: &HashSet<&'a str>) -> Vec<&'a str> {
    let mut names: Vec<_> = names.iter().copied().collect();
    names.sort_unstable();
    names
}

pub(crate) fn check_variable_name(name: &str, checker: &mut Checker) {
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
        let cause = format!("{name:?} cannot name a variable");
        checker.report_at(name, cause, "use letters, digits, `_` and `-`");
    }
}
