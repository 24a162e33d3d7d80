//! What is kept of runs so that lists and graphs need not read them again.

use std::collections::{BTreeMap, VecDeque};

use insitu_model::{PathEvidence, Run, RunId, Source, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words;

/// How many of a test's results are remembered.
const RECENT: usize = 20;

/// One line of the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSummary {
    pub id: RunId,
    pub system: String,
    pub verdict: Option<Verdict>,
    pub awaits_review: bool,
    pub started_at: u64,
    pub duration_ms: f64,
    pub origin: String,
    pub changed: String,
    pub tally: String,
    pub suspects: String,
}

impl RunSummary {
    pub fn of(run: &Run) -> Self {
        Self {
            id: run.id,
            system: run.system.clone(),
            verdict: run.verdict,
            awaits_review: run.awaits_review(),
            started_at: run.started_at,
            duration_ms: run.duration_ms,
            origin: words::origin(run),
            changed: words::some_of(&run.changed, 3),
            tally: words::tally(run),
            suspects: words::some_of(&run.suspects, 3),
        }
    }
}

/// The sum of one system's runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scoreboard {
    pub runs: BTreeMap<Verdict, u64>,
    pub tests: BTreeMap<Verdict, u64>,
    /// By component, for how long business traffic has been held in all.
    pub held_ms: BTreeMap<String, f64>,
    /// The verdict of the live system's last run, and when it ended, in milliseconds since 1970.
    pub latest: Option<(Verdict, u64)>,
    records: BTreeMap<String, Record>,
    /// By caller and called, what the last run that counted the call saw of it.
    #[serde(default)]
    calls: BTreeMap<String, BTreeMap<String, PathEvidence>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Record {
    last_run: RunId,
    /// Of the last run in which it passed or failed.
    #[serde(default)]
    definition: String,
    /// Oldest first.
    recent: VecDeque<(Verdict, Option<Wobble>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Wobble {
    Retried,
    Flipped,
}

/// A test that passed only on a retry, or went from pass to fail and back with no change named.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Flaky {
    pub system: String,
    pub test: String,
    pub retried: usize,
    pub flipped: usize,
    /// Its last 20 verdicts, oldest first.
    pub recent: Vec<Verdict>,
}

impl Scoreboard {
    /// Takes in a run that has ended.
    pub fn add(&mut self, run: &Run) {
        let verdict = run.verdict.unwrap_or_default();
        *self.runs.entry(verdict).or_default() += 1;
        let mut over_instances = BTreeMap::<&String, (Verdict, bool)>::new();
        for test in &run.tests {
            *self.tests.entry(test.outcome.verdict).or_default() += 1;
            for (component, held) in &test.held_ms {
                *self.held_ms.entry(component.clone()).or_default() += held;
            }
            let (worst, retried) = over_instances.entry(&test.name).or_default();
            (*worst, *retried) = (test.outcome.verdict.max(*worst), *retried || test.outcome.flaky);
        }
        let mut sources = run.trigger.iter().flat_map(|trigger| &trigger.sources);
        // A canary is not the live system, so its run says nothing about how that stands.
        if sources.clone().any(|source| matches!(source, Source::Flagger | Source::Argo)) {
            return;
        }
        self.latest = Some((verdict, run.started_at.saturating_add(run.duration_ms as u64)));
        for path in run.coverage.iter().flat_map(|coverage| &coverage.paths) {
            if let Some(((caller, called), evidence)) = path.as_call().zip(path.evidence) {
                self.calls.entry(caller.into()).or_default().insert(called.into(), evidence);
            }
        }
        let unchanged = run.changed.is_empty() && sources.all(|&source| source == Source::Schedule);
        let decides = |verdict: &Verdict| matches!(verdict, Verdict::Pass | Verdict::Fail);
        for (name, (verdict, retried)) in over_instances {
            let record = self.records.entry(name.clone()).or_default();
            let before = record.recent.iter().map(|&(verdict, _)| verdict).rfind(decides);
            let is_comparable = decides(&verdict)
                && std::mem::replace(&mut record.definition, run.definition.clone())
                    == run.definition;
            let flipped = unchanged && is_comparable && before.is_some_and(|was| was != verdict);
            let wobble = retried.then_some(Wobble::Retried).or(flipped.then_some(Wobble::Flipped));
            if record.recent.len() >= RECENT {
                record.recent.pop_front();
            }
            record.recent.push_back((verdict, wobble));
            record.last_run = run.id;
        }
    }

    /// A test's last verdict, and the run that gave it.
    pub fn last(&self, test: &str) -> Option<(Verdict, RunId)> {
        let record = self.records.get(test)?;
        Some((record.recent.back()?.0, record.last_run))
    }

    pub(crate) fn last_evidence(&self, caller: &str, called: &str) -> Option<PathEvidence> {
        self.calls.get(caller)?.get(called).copied()
    }

    pub fn flaky(&self, system: &str) -> Vec<Flaky> {
        let judge = |(test, record): (&String, &Record)| {
            let count = |kind| record.recent.iter().filter(|(_, was)| *was == Some(kind)).count();
            let (retried, flipped) = (count(Wobble::Retried), count(Wobble::Flipped));
            (retried > 0 || flipped > 1).then(|| Flaky {
                system: system.into(),
                test: test.clone(),
                retried,
                flipped,
                recent: record.recent.iter().map(|&(verdict, _)| verdict).collect(),
            })
        };
        self.records.iter().filter_map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use insitu_model::{Outcome, TestResult, Trigger};

    use super::*;

    fn flips(results: &[(Verdict, bool)]) -> Option<usize> {
        let mut scoreboard = Scoreboard::default();
        for &(verdict, after_a_change) in results {
            let outcome = Outcome::new(verdict, "");
            scoreboard.add(&Run {
                changed: Vec::from_iter(after_a_change.then(|| "web".into())),
                tests: vec![TestResult { outcome, ..TestResult::default() }],
                ..Run::default()
            });
        }
        scoreboard.flaky("").first().map(|flaky| flaky.flipped)
    }

    #[test]
    fn a_failed_canary_is_counted_but_leaves_the_live_system_as_it_stood() {
        let run = |verdict, source| Run {
            verdict: Some(verdict),
            trigger: Some(Trigger { sources: vec![source], ..Trigger::default() }),
            tests: vec![TestResult { outcome: Outcome::new(verdict, ""), ..TestResult::default() }],
            ..Run::default()
        };
        let mut scoreboard = Scoreboard::default();
        scoreboard.add(&run(Verdict::Pass, Source::Apply));
        scoreboard.add(&run(Verdict::Fail, Source::Flagger));
        scoreboard.add(&run(Verdict::Fail, Source::Argo));
        assert_eq!(scoreboard.runs[&Verdict::Fail], 2);
        assert_eq!(scoreboard.latest, Some((Verdict::Pass, 0)));
        assert_eq!(scoreboard.last("").map(|(verdict, _)| verdict), Some(Verdict::Pass));
        scoreboard.add(&run(Verdict::Fail, Source::Http));
        assert_eq!(scoreboard.latest, Some((Verdict::Fail, 0)));
    }

    #[test]
    fn a_flip_after_an_edit_of_the_file_does_not_count() {
        let mut scoreboard = Scoreboard::default();
        for (verdict, definition) in
            [(Verdict::Pass, "a"), (Verdict::Fail, "b"), (Verdict::Pass, "a")]
        {
            let tests =
                vec![TestResult { outcome: Outcome::new(verdict, ""), ..TestResult::default() }];
            scoreboard.add(&Run { definition: definition.into(), tests, ..Run::default() });
        }
        assert!(scoreboard.flaky("").is_empty());
    }

    #[test]
    fn only_flips_that_no_change_explains_make_a_test_flaky() {
        use Verdict::{Fail, Inconc, Pass};
        assert_eq!(flips(&[(Pass, false), (Fail, false), (Inconc, false), (Pass, false)]), Some(2));
        assert_eq!(flips(&[(Pass, false), (Fail, true), (Pass, true)]), None);
        assert_eq!(flips(&[(Pass, false), (Fail, false), (Fail, false)]), None);
        let long_ago = [[(Pass, false), (Fail, false)].as_slice(), &[(Pass, false); RECENT + 1]];
        assert_eq!(flips(&long_ago.concat()), None);
    }
}
