//! What keeps a change from being tested, and how long a run waits for that to end.

use std::{collections::HashMap, time::Duration};

use insitu_model::{Change, Period};
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Obstacle {
    /// Empty if the obstacle is insitu's own.
    pub component: String,
    /// The instance, container or pod. It stays the same while `why` varies.
    pub subject: String,
    pub why: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It is not ready, or nobody can tell.
    Pending,
    /// It ends by itself at a known time, so `ready_within` starts after it.
    Delay,
    Down,
}

/// Why a run starts without its tests.
pub(super) struct Overdue {
    pub reason: String,
    /// What has been down for all of `ready_within`.
    pub down: Vec<Change>,
}

pub(super) struct Deadline {
    pub since: Instant,
    /// By component and subject, when it was first seen down. It has not been ready since.
    down_since: HashMap<(String, String), Instant>,
}

impl Obstacle {
    fn key(&self) -> (String, String) {
        (self.component.clone(), self.subject.clone())
    }

    /// The one that explains most.
    pub fn summary(all: &[Self]) -> Option<String> {
        let Self { component, why, kind, .. } =
            all.iter().min_by_key(|it| it.kind != Kind::Down)?;
        Some(match kind {
            _ if component.is_empty() => why.clone(),
            Kind::Down => format!("{component} is down: {why}"),
            Kind::Pending | Kind::Delay => format!("{component} is not ready: {why}"),
        })
    }
}

impl Deadline {
    pub fn new(since: Instant) -> Self {
        Self { since, down_since: HashMap::new() }
    }

    /// In a rolling restart some instance is always down for a moment. So each gets the whole
    /// `limit` from when it went down, which at most doubles the wait.
    pub fn check(&mut self, all: &[Obstacle], limit: Duration, now: Instant) -> Option<Overdue> {
        let before = std::mem::take(&mut self.down_since);
        for obstacle in all {
            let since = before.get(&obstacle.key()).copied();
            let since = since.or((obstacle.kind == Kind::Down).then_some(now));
            self.down_since.extend(since.map(|since| (obstacle.key(), since)));
        }
        if self.down_since.is_empty() && all.iter().any(|it| it.kind == Kind::Delay) {
            self.since = now;
            return None;
        }
        let waited = now.duration_since(self.since);
        if waited < limit {
            return None;
        }
        let is_overdue = |it: &&Obstacle| {
            let since = self.down_since.get(&it.key()).filter(|_| it.kind == Kind::Down);
            since.is_some_and(|&since| now.duration_since(since) >= limit)
        };
        let down: Vec<_> = all.iter().filter(is_overdue).cloned().collect();
        let began_in_time = |&since: &Instant| since.duration_since(self.since) <= limit;
        if down.is_empty() && waited / 2 < limit && self.down_since.values().any(began_in_time) {
            return None;
        }
        let summary = Obstacle::summary(if down.is_empty() { all } else { &down })?;
        Some(Overdue {
            reason: match limit {
                Duration::ZERO => summary,
                _ => format!("after {}, {summary}", Period(limit)),
            },
            down: down.into_iter().map(|it| Change::new(it.component, it.why)).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use Kind::{Delay, Down, Pending};

    use super::*;

    /// Takes one obstacle a second, with a limit of three. Returns the second and the verdict.
    fn end(seconds: &[(&str, Kind)]) -> Option<(usize, &'static str)> {
        let start = Instant::now();
        let mut deadline = Deadline::new(start);
        seconds.iter().enumerate().find_map(|(second, &(subject, kind))| {
            let (component, why) = ("stock".into(), String::new());
            let all = [Obstacle { component, subject: subject.into(), why, kind }];
            let now = start + Duration::from_secs(second as u64);
            let overdue = deadline.check(&all, Duration::from_secs(3), now)?;
            Some((second, if overdue.down.is_empty() { "inconc" } else { "fail" }))
        })
    }

    #[test]
    fn only_an_instance_that_stays_down_for_the_whole_limit_fails() {
        let (a, b, c, unsure) = (("a", Down), ("b", Down), ("c", Down), ("a", Pending));
        assert_eq!(end(&[a; 9]), Some((3, "fail")));
        assert_eq!(end(&[unsure; 9]), Some((3, "inconc")));
        assert_eq!(end(&[unsure, unsure, a, a, a, a]), Some((5, "fail")));
        // A rolling restart, a crash loop, and an agent that went away.
        assert_eq!(end(&[a, a, b, b, c, c]), Some((4, "inconc")));
        assert_eq!(end(&[a, unsure, a, unsure, a]), Some((4, "fail")));
        assert_eq!(end(&[[a].as_slice(), &[unsure; 9]].concat()), Some((6, "inconc")));
    }

    #[test]
    fn the_limit_starts_after_a_known_delay() {
        let seconds = [[("a", Delay); 5], [("a", Pending); 5]].concat();
        assert_eq!(end(&seconds), Some((7, "inconc")));
    }
}
