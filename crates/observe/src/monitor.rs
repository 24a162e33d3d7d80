//! Judges a monitor's rule from the exchanges that matched it, at any number of gates.

use std::collections::HashMap;

use insitu_model::{Failure, Mismatch, Monitor, Outcome, Verdict};
use serde::{Deserialize, Serialize};

/// Once half of this is used, the rule applies to no more exchanges.
const MAX_EVENTS: usize = 200_000;
const MAX_SHOWN: usize = 5;

/// What an agent looks for at a gate of one component.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MonitorTerms {
    pub component: String,
    pub base_path: String,
    pub monitors: Vec<Monitor>,
    /// Of the digests of keys. It is new for each run, and never stored.
    pub salt: String,
}

/// One report of an agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Events {
    /// Each with the position of its monitor in [`MonitorTerms`].
    pub events: Vec<(usize, Event)>,
    pub until_micros: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub began_micros: u64,
    pub ended_micros: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EventKind {
    /// It matches `when`, and has a key with this digest.
    When(u64),
    /// It matches `then` or `never`.
    Other(u64),
    /// It matches `when`, and lacks this, which `always` or the key asks for.
    Broken(String),
    /// What happened in this time may have been missed, or delayed by insitu.
    Doubt,
}

impl MonitorTerms {
    pub fn digest(&self, key: &str) -> u64 {
        crate::baseline::Digest::of(&format!("{} {key}", self.salt)).into()
    }
}

type Span = (u64, u64);

/// Times are in microseconds since the rule began to apply.
pub struct MonitorLog<'a> {
    monitor: &'a Monitor,
    window_micros: u64,
    slack_micros: u64,
    /// The exchanges that the rule applied to, and the others that matched, by key.
    applied: Vec<(u64, Span)>,
    others: HashMap<u64, Vec<Span>>,
    doubts: Vec<Span>,
    events: usize,
    /// For `always`, which keeps nothing of a sound exchange.
    sound: usize,
    broken: Violations,
    /// When it ran out of room.
    full_at: Option<u64>,
    is_waiting: bool,
}

#[derive(Clone, Default)]
struct Violations {
    count: usize,
    /// When each was, and what is wrong with it.
    first: Vec<(u64, String)>,
}

impl Violations {
    fn add(&mut self, at: u64, what: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.len() < MAX_SHOWN {
            self.first.push((at, what()));
        }
    }
}

fn seconds(micros: u64) -> String {
    format!("{:.2} s", micros as f64 / 1e6)
}

impl<'a> MonitorLog<'a> {
    /// `slack_micros` is how far apart the clocks of its taps may be. It counts in the system's favour.
    pub fn new(monitor: &'a Monitor, window_micros: u64, slack_micros: u64) -> Self {
        let (applied, others, doubts, events, sound, broken, full_at) = Default::default();
        Self {
            monitor,
            window_micros,
            slack_micros,
            applied,
            others,
            doubts,
            events,
            sound,
            broken,
            full_at,
            is_waiting: true,
        }
    }

    /// The event's tap had been open for `lead_micros` when the rule began to apply.
    pub fn add(&mut self, event: Event, lead_micros: u64) {
        let [began, ended] =
            [event.began_micros, event.ended_micros].map(|it| it.saturating_sub(lead_micros));
        let applies = event.began_micros >= lead_micros
            && began < self.window_micros
            && self.full_at.is_none();
        match event.kind {
            EventKind::When(_) | EventKind::Broken(_) if !applies => return,
            EventKind::Broken(what) => return self.broken.add(ended, || what),
            EventKind::When(_) if self.monitor.always.is_some() => return self.sound += 1,
            EventKind::When(_) if self.monitor.then.is_some() && !self.is_waiting => return,
            EventKind::When(key) => self.applied.push((key, (began, ended))),
            _ if self.events >= MAX_EVENTS => {
                // One doubt stands for all that finds no room.
                return match self.doubts.last_mut().filter(|last| last.1 == u64::MAX) {
                    Some(last) => last.0 = last.0.min(began),
                    None => self.doubts.push((began, u64::MAX)),
                };
            }
            EventKind::Other(key) => self.others.entry(key).or_default().push((began, ended)),
            EventKind::Doubt => self.doubts.push((began, ended)),
        }
        self.events += 1;
        if self.events >= MAX_EVENTS / 2 {
            self.full_at.get_or_insert(ended);
        }
    }

    fn deadline(&self, (_, ended): Span) -> u64 {
        let within = self.monitor.within.map_or(u64::MAX, |within| within.as_micros() as u64);
        ended.saturating_add(within)
    }

    fn is_followed(&self, key: u64, span: Span) -> bool {
        // The call that follows may be made before the first one is answered.
        let from = span.0.saturating_sub(self.slack_micros);
        let to = self.deadline(span).saturating_add(self.slack_micros);
        let others = self.others.get(&key).map_or(&[][..], Vec::as_slice);
        others.get(others.partition_point(|it| it.1 < from)).is_some_and(|it| it.1 <= to)
    }

    /// Whether waiting past `until`, up to which all taps have reported, could change nothing.
    pub fn is_settled(&mut self, until: u64) -> bool {
        if until < self.window_micros {
            return false;
        }
        self.others.values_mut().for_each(|spans| spans.sort_by_key(|span| span.1));
        let is_open = |&(key, span): &(u64, Span)| {
            self.deadline(span).saturating_add(self.slack_micros) >= until
                && (self.monitor.never.is_some() || !self.is_followed(key, span))
        };
        self.monitor.within.is_none() || !self.applied.iter().any(is_open)
    }

    /// The taps are closing. What must follow a request that was still under way can no longer be seen.
    pub fn stop_waiting(&mut self) {
        self.is_waiting = false;
    }

    /// `is_whole` says that every gate was watched until `until`. `show_time` words a time of day.
    pub fn judge(
        mut self,
        until: u64,
        is_whole: bool,
        show_time: impl Fn(u64) -> String,
    ) -> Outcome {
        self.applied.sort_by_key(|(_, span)| span.1);
        let applied = self.applied.len() + self.sound + self.broken.count;
        let (mut violations, mut unknown) = (self.broken.clone(), 0);
        if self.monitor.then.is_some() {
            unknown = self.find_unfollowed(if is_whole { until } else { 0 }, &mut violations);
        } else if self.monitor.never.is_some() {
            self.find_followed(&mut violations);
        } else {
            let mut first = HashMap::new();
            for &(key, (_, ended)) in &self.applied {
                if let Some(earlier) = first.insert(key, ended) {
                    let gap = seconds(ended - earlier);
                    violations.add(ended, || format!("its key was used {gap} before"));
                }
            }
        }
        let mut outcome = match violations.first.first() {
            Some((at, what)) => Outcome {
                failures: vec![self.failure(&violations, &show_time)],
                ..Outcome::new(
                    Verdict::Fail,
                    format!(
                        "{} of {applied} requests broke the rule; the first was {} at {}: {what}",
                        violations.count,
                        self.monitor.when,
                        show_time(*at)
                    ),
                )
            },
            None if applied == 0 => Outcome::new(
                Verdict::None,
                format!("the rule never applied: no request matched {}", self.monitor.when),
            ),
            None if unknown > 0 => Outcome::new(
                Verdict::None,
                format!(
                    "for {unknown} of {applied} requests, what had to follow was not seen, but may have been missed or held up"
                ),
            ),
            None => Outcome::new(
                Verdict::Pass,
                format!("the rule held for {applied} requests{}", self.limits()),
            ),
        };
        outcome.checks = applied as u64;
        outcome
    }

    fn limits(&self) -> String {
        match self.full_at {
            Some(at) => format!(", in the first {}, after which it had no room", seconds(at)),
            None if self.doubts.is_empty() => String::new(),
            None => ", and some others could not be read".into(),
        }
    }

    /// Returns how many could not be decided.
    fn find_unfollowed(&mut self, until: u64, violations: &mut Violations) -> usize {
        self.others.values_mut().for_each(|spans| spans.sort_by_key(|span| span.1));
        self.doubts.sort_unstable();
        // Each doubt now ends with the latest of those that began before it.
        self.doubts.iter_mut().fold(0, |latest, doubt| {
            doubt.1 = doubt.1.max(latest);
            doubt.1
        });
        let mut unknown = 0;
        for &(_, span) in self.applied.iter().filter(|(key, span)| !self.is_followed(*key, *span)) {
            let deadline = self.deadline(span).saturating_add(self.slack_micros);
            let begun = &self.doubts[..self.doubts.partition_point(|doubt| doubt.0 <= deadline)];
            if deadline >= until || begun.last().is_some_and(|doubt| doubt.1 >= span.0) {
                unknown += 1;
            } else {
                let within = self.monitor.within.unwrap_or_default();
                violations.add(span.1, || format!("nothing with its key followed within {within}"));
            }
        }
        unknown
    }

    fn find_followed(&mut self, violations: &mut Violations) {
        self.others.values_mut().for_each(|spans| spans.sort_unstable());
        for &(key, span) in &self.applied {
            let others = self.others.get(&key).map_or(&[][..], Vec::as_slice);
            let next = others.get(others.partition_point(|it| it.0 <= span.1 + self.slack_micros));
            if let Some(next) = next.filter(|it| it.0 + self.slack_micros <= self.deadline(span)) {
                let gap = seconds(next.0 - span.1);
                violations.add(span.1, || format!("a request with its key followed after {gap}"));
            }
        }
    }

    fn failure(&self, violations: &Violations, show_time: impl Fn(u64) -> String) -> Failure {
        let mismatch = |(at, what): &(u64, String)| Mismatch {
            subject: format!("the request at {}", show_time(*at)),
            expected: self.monitor.demand(),
            actual: what.clone(),
        };
        Failure {
            step: "when".into(),
            request: self.monitor.when.to_string(),
            mismatches: violations.first.iter().map(mismatch).collect(),
            transcript: String::new(),
        }
    }
}
