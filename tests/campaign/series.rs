//! Runs a seeded series of trials, several at once, and sums them up.

use std::{
    collections::BTreeMap,
    panic::catch_unwind,
    str::FromStr,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use crate::{
    ledger::{self, Audit},
    scenario::{self, Scenario},
    shape::Shape,
    trial,
};

const MAX_HOLD: Duration = Duration::from_secs(4);
/// Each replay has twice the time of the attempt before it.
const REPLAYS: u32 = 3;

#[derive(Default)]
struct Settled {
    violations: Vec<String>,
    /// Of the last attempt.
    audit: Audit,
    verdicts: Vec<String>,
    /// Why it was replayed.
    doubts: Vec<String>,
    logs: String,
}

fn setting<T: FromStr>(name: &str, default: T) -> T {
    let parse =
        |text: String| text.parse().ok().unwrap_or_else(|| panic!("{name} cannot be {text:?}"));
    std::env::var(name).map_or(default, parse)
}

/// Plays a scenario until no doubt is left. A violation in any attempt stands.
fn settle(scenario: &Scenario) -> Settled {
    let mut settled = Settled::default();
    for replay in 0..=REPLAYS {
        let max_hold = MAX_HOLD * (1 << replay);
        let Ok(facts) = catch_unwind(|| trial::play(scenario, max_hold)) else {
            settled.violations.push("the trial broke down, for the reason printed above".into());
            break;
        };
        settled.audit = ledger::audit(scenario, max_hold, &facts);
        settled.verdicts = facts.verdicts().map(String::from).collect();
        settled.logs = facts.logs;
        settled.violations.append(&mut settled.audit.violations);
        if replay == REPLAYS {
            settled.violations.append(&mut settled.audit.doubts);
        }
        if settled.audit.doubts.is_empty() || !settled.violations.is_empty() {
            break;
        }
        settled.doubts.append(&mut settled.audit.doubts);
    }
    settled
}

pub fn run(shapes: &[Shape], default_trials: usize) {
    let (seed, only) = (setting("CAMPAIGN_SEED", 1), setting("CAMPAIGN_ONLY", String::new()));
    let mut rng = fastrand::Rng::with_seed(seed);
    let first = scenario::round(shapes, &mut rng);
    let round = first.len();
    let scenarios = first
        .into_iter()
        .chain(std::iter::repeat_with(|| scenario::round(shapes, &mut rng)).flatten());
    let numbered = scenarios.take(setting("CAMPAIGN_TRIALS", default_trials)).zip(1..);
    let chosen: Vec<(Scenario, usize)> =
        numbered.filter(|(scenario, _)| scenario.to_string().contains(&only)).collect();
    assert!(!chosen.is_empty(), "no trial is selected");

    let (waiting, done, began) =
        (Mutex::new(chosen.iter()), Mutex::new(Vec::new()), Instant::now());
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..setting("CAMPAIGN_AT_ONCE", 8) {
            scope.spawn(|| {
                while let Some((scenario, number)) = next() {
                    let settled = settle(scenario);
                    println!("{number:4} {scenario}: {}", settled.describe());
                    done.lock().unwrap().push(settled);
                }
            });
        }
    });
    let done = done.into_inner().unwrap();
    println!(
        "\nseed {seed}, {round} trials to a full round, {:.0?}\n{}",
        began.elapsed(),
        summary(&done)
    );
    assert_eq!(
        done.iter().filter(|settled| !settled.violations.is_empty()).count(),
        0,
        "trials with violations"
    );
}

impl Settled {
    fn describe(&self) -> String {
        let mut text = self.verdicts.join(" and ");
        text += if self.audit.dirty_as_reported { ", dirty" } else { "" };
        text.extend(self.audit.excused_waits.iter().map(|wait| format!("\n     excused: {wait}")));
        text.extend(self.doubts.iter().map(|doubt| format!("\n     replayed: {doubt}")));
        text.extend(
            self.violations
                .iter()
                .take(10)
                .map(|violation| format!("\n     VIOLATION: {violation}")),
        );
        if !self.violations.is_empty() {
            text += &format!("\n{}", self.logs);
        }
        text
    }
}

fn summary(done: &[Settled]) -> String {
    let sum = |figure: fn(&Settled) -> usize| done.iter().map(figure).sum::<usize>();
    let mut verdicts = BTreeMap::<&str, usize>::new();
    done.iter()
        .flat_map(|settled| &settled.verdicts)
        .for_each(|verdict| *verdicts.entry(verdict).or_default() += 1);
    format!(
        "trials                             {}
with a violation                   {}
replayed                           {}
left dirty, and reported so        {}
business writes acknowledged       {}
requests failed at a killed gate   {}
requests refused over damage       {}
late, as the machine was starved   {}
longest wait, of what is allowed   {:.1}%
verdicts                           {verdicts:?}",
        done.len(),
        sum(|settled| usize::from(!settled.violations.is_empty())),
        sum(|settled| usize::from(!settled.doubts.is_empty())),
        sum(|settled| usize::from(settled.audit.dirty_as_reported)),
        sum(|settled| settled.audit.acknowledged),
        sum(|settled| settled.audit.failed_in_killed_gates),
        sum(|settled| settled.audit.refused_over_damage),
        sum(|settled| settled.audit.excused_waits.len()),
        done.iter().map(|settled| settled.audit.longest_wait * 100.0).fold(0.0, f64::max),
    )
}
