//! A rule over business traffic.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::{
    Checker, Definition, PathPattern, Period,
    observe::{check_duration, check_has_gates},
    step::{Capture, Expect, Method, Short, check_passive},
    suggest,
};

const DEFAULT_DURATION: Period = Period::from_millis(10_000);

/// It has exactly one of `then`, `never`, `unique` and `always`.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Monitor {
    /// The exchanges that the rule applies to.
    pub when: ExchangePattern,
    /// An exchange with the same key must follow each.
    pub then: Option<ExchangePattern>,
    /// No such exchange with the same key may follow.
    pub never: Option<ExchangePattern>,
    /// The deadline of `then`, or how long `never` holds.
    pub within: Option<Period>,
    /// No two have the same key.
    #[serde(default)]
    pub unique: bool,
    /// What each reply must be like.
    pub always: Option<Box<Expect>>,
    /// How long the rule applies. The default is its component's `observe`, or else 10s.
    #[serde(rename = "for")]
    pub duration: Option<Period>,
}

#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExchangePattern {
    /// The component whose gate it passes. The default is that of `when`.
    pub at: Option<String>,
    /// The default is any.
    pub method: Option<Method>,
    /// `*` stands for one segment, and `{{ key }}` for the one that is the key.
    pub path: PathPattern,
    /// What the request is like.
    pub request: Option<Box<Expect>>,
    /// What the reply is like. The default is success.
    pub expect: Option<Box<Expect>>,
    /// Where the reply has the key, as in a step's `capture`.
    pub key: Option<Short<Capture>>,
    /// Where the request has it.
    pub request_key: Option<Short<Capture>>,
}

impl fmt::Display for ExchangePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.method.iter().try_for_each(|method| write!(f, "{method} "))?;
        self.path.fmt(f)
    }
}

impl Monitor {
    /// That of `then` or `never`.
    pub fn other(&self) -> Option<&ExchangePattern> {
        self.then.as_ref().or(self.never.as_ref())
    }

    pub fn component_of<'a>(&'a self, pattern: &'a ExchangePattern) -> &'a str {
        pattern.at.as_deref().or(self.when.at.as_deref()).unwrap_or_default()
    }

    /// Those whose gates it needs, with that of `when` first.
    pub fn components(&self) -> Vec<&str> {
        let patterns = [&self.when].into_iter().chain(self.other());
        let mut names: Vec<_> = patterns.map(|pattern| self.component_of(pattern)).collect();
        names.dedup();
        names
    }

    /// Those that a pass is evidence of. That nothing came shows nothing of a component.
    pub fn covers(&self) -> Vec<String> {
        let count = if self.then.is_some() { 2 } else { 1 };
        self.components().into_iter().take(count).map(String::from).collect()
    }

    pub fn duration_in(&self, system: &Definition) -> Period {
        let observed = || system.components.get(self.when.at.as_ref()?)?.observe.as_ref();
        self.duration.or_else(|| Some(observed()?.duration)).unwrap_or(DEFAULT_DURATION)
    }

    /// What it asks of an exchange that matches `when`.
    pub fn demand(&self) -> String {
        let within = self.within.map(|within| format!(" within {within}")).unwrap_or_default();
        match self.other() {
            Some(other) => {
                let no = if self.never.is_some() { "no " } else { "" };
                format!("{no}{other} at {} with the same key{within}", self.component_of(other))
            }
            None if self.unique => "a key that is new".into(),
            None => "a reply as `always` says".into(),
        }
    }

    pub(crate) fn validate(&self, system: &Definition, checker: &mut Checker) {
        let kinds = [self.then.is_some(), self.never.is_some(), self.unique, self.always.is_some()];
        if kinds.into_iter().filter(|&given| given).count() != 1 {
            let remedy = "give exactly one of `then`, `never`, `unique: true` and `always`";
            return checker.report("a monitor has one rule", remedy);
        }
        if self.when.at.is_none() {
            return checker.report_at("when", "this names no component", "add `at`");
        }
        for (key, time) in [("within", self.within), ("for", self.duration)] {
            time.into_iter()
                .for_each(|it| checker.within(key, |checker| check_duration(it, checker)));
        }
        if self.then.is_some() && self.within.is_none() {
            checker.report_at(
                "then",
                "without a deadline this could never fail",
                "add `within: 5s`",
            );
        } else if self.other().is_none() && self.within.is_some() {
            checker.report_at("within", "this is for `then` and `never`", "remove it");
        }
        let patterns = [
            ("when", Some(&self.when)),
            ("then", self.then.as_ref()),
            ("never", self.never.as_ref()),
        ];
        for (key, pattern) in patterns {
            let Some(pattern) = pattern else { continue };
            checker.within(key, |checker| self.check_pattern(pattern, system, checker));
        }
        checker.within("always", |checker| match self.always.as_deref() {
            Some(always) if *always == Expect::default() => {
                checker.report("this checks nothing", "say what each reply must be like");
            }
            always => check_passive(always, None, true, checker),
        });
    }

    fn check_pattern(&self, pattern: &ExchangePattern, system: &Definition, checker: &mut Checker) {
        let name = self.component_of(pattern);
        checker.within("at", |checker| match system.components.get(name) {
            Some(component) => check_has_gates(component, checker),
            None if pattern.at.is_none() => {}
            None => {
                let known = system.components.keys().map(String::as_str);
                checker.report(format!("no component is named `{name}`"), suggest(name, known));
            }
        });
        let sources =
            [pattern.path.has_key(), pattern.key.is_some(), pattern.request_key.is_some()];
        match sources.into_iter().filter(|&given| given).count() {
            0 if self.always.is_some() => {}
            1 if self.always.is_none() => {}
            _ if self.always.is_some() => checker.report("`always` uses no key", "remove the key"),
            _ => checker.report(
                "an exchange has one key",
                "give exactly one of `key`, `request_key` and `{{ key }}` in the path",
            ),
        }
        for (key, expect, is_reply) in
            [("request", &pattern.request, false), ("expect", &pattern.expect, true)]
        {
            checker
                .within(key, |checker| check_passive(expect.as_deref(), None, is_reply, checker));
        }
        for (key, capture) in [("key", &pattern.key), ("request_key", &pattern.request_key)] {
            checker.within(key, |checker| check_passive(None, capture.as_deref(), false, checker));
        }
    }
}
