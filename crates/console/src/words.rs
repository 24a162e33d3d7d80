//! Wording that the terminal, the reports and the console share.

use indexmap::IndexMap;
pub use insitu_model::some_of;
use insitu_model::{
    ByComponent, Decision, ObservationKind, Part, Plan, PlannedTest, Role, Run, SealKind, System,
    Technique, TestResult, Verdict, show_amount,
};

/// Text from a tested system or a file, which must not steer a terminal or break XML.
pub fn plain(text: &str) -> String {
    let is_unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    console::strip_ansi_codes(text).replace(|c| is_unfit(c) && !matches!(c, '\n' | '\t'), "")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn duration(millis: f64) -> String {
    match millis {
        ..9.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1000.0),
    }
}

pub fn tally(run: &Run) -> String {
    let count = |verdict| {
        run.results().filter(|test| test.has_ended() && test.outcome.verdict == verdict).count()
    };
    let verdicts = [Verdict::Pass, Verdict::Fail, Verdict::Inconc, Verdict::Error, Verdict::None];
    let to_go = run.tests.iter().chain(&run.observations).filter(|test| !test.has_ended()).count();
    let counts = verdicts
        .map(|verdict| (count(verdict), verdict.name()))
        .into_iter()
        .chain([(to_go, "to go")]);
    let counts: Vec<_> = counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    if counts.is_empty() { "no tests".into() } else { counts.join(", ") }
}

pub fn isolation(techniques: &ByComponent<Technique>) -> String {
    abridged_isolation(techniques, 0)
}

/// `left_out` counts further components.
pub fn abridged_isolation(techniques: &ByComponent<Technique>, left_out: usize) -> String {
    const SHOWN: usize = 6;
    if !techniques.is_empty()
        && techniques.values().all(|&technique| technique == Technique::ReadOnly)
    {
        return Technique::ReadOnly.to_string();
    }
    let shown = techniques.iter().take(SHOWN).map(|(name, how)| format!("{name}: {how}"));
    let more = techniques.len().saturating_sub(SHOWN) + left_out;
    some_of(shown.chain(std::iter::repeat_n(String::new(), more)), SHOWN)
}

/// `live` or `copy`. If that differs among its components, or one was not seen, it names each.
pub fn evidence(test: &TestResult) -> String {
    let subjects: Vec<_> = test.subjects().collect();
    let is_like = |first| subjects.iter().all(|(name, on)| on == first && !test.is_unseen_at(name));
    let each = subjects.iter().map(|(name, subject)| match test.is_unseen_at(name) {
        true => format!("{subject} {name} (not seen)"),
        false => format!("{subject} {name}"),
    });
    match subjects.first() {
        Some((_, first)) if is_like(first) => first.to_string(),
        _ => some_of(each, 6),
    }
}

/// A star marks an amount that was learned from the last passing run.
pub fn needs(part: &Part) -> String {
    let amounts = part.needs.iter().map(|(name, amount)| {
        let learned = if part.learned.iter().any(|learned| learned == name) { "*" } else { "" };
        format!("{} {}{learned}", plain(name), show_amount(name, amount))
    });
    some_of(amounts, 6)
}

/// What a test's isolation does to business traffic.
pub fn effect(test: &PlannedTest, system: &System) -> String {
    let under = |wanted: Technique| {
        test.isolation.iter().filter(move |(_, used)| **used == wanted).map(|(name, _)| name)
    };
    let hold = |name: &String| Some(format!("{name} for at most {}", longest_hold(name, system)?));
    let effects = [
        ("holds ", some_of(under(Technique::Block).filter_map(hold), 4), ""),
        ("writes tagged data to ", some_of(under(Technique::Tag), 4), ""),
        ("passes through ", some_of(under(Technique::Forward), 4), ""),
        ("uses a copy of ", some_of(under(Technique::Duplicate), 4), ""),
        ("has ", some_of(under(Technique::BuiltIn), 4), " test itself"),
    ];
    let said: Vec<_> = (effects.iter().filter(|(_, names, _)| !names.is_empty()))
        .map(|(before, names, after)| format!("{before}{names}{after}"))
        .collect();
    let rests_on_read_only = || {
        let mut found = false;
        system.test(&test.name).inspect(|test| test.walk(|step| found |= step.could_write()));
        found
    };
    match said.is_empty() {
        true if rests_on_read_only() => "only reads (declared, not proved)".into(),
        true => "only reads".into(),
        false => said.join("; "),
    }
}

fn longest_hold(name: &str, system: &System) -> Option<String> {
    let component = system.components.get(name)?;
    let block = component.block.as_ref()?;
    let (planned, overtime) = (block.planned_hold(), block.overtime(component.instances().count()));
    Some(if overtime.is_zero() {
        planned.to_string()
    } else {
        format!("{planned} ({:?} if a write is slow)", *planned + overtime)
    })
}

/// One sentence for each component whose business traffic the plan would hold.
pub fn holds(plan: &Plan, system: &System) -> Vec<String> {
    let mut times = IndexMap::<&String, usize>::new();
    for (name, technique) in plan.tests.iter().flat_map(|test| test.isolation.iter()) {
        if *technique == Technique::Block {
            *times.entry(name).or_default() += 1;
        }
    }
    let sentence = |(name, times): (&String, usize)| {
        let longest = longest_hold(name, system)?;
        let times = counted(times, "time");
        Some(format!("Holds business traffic to {name} for at most {longest}, {times}."))
    };
    times.into_iter().filter_map(sentence).collect()
}

/// One sentence for each look at business traffic.
pub fn observations(plan: &Plan) -> impl Iterator<Item = String> {
    plan.observations.iter().map(|it| {
        let (name, duration) = (plain(&it.name), it.duration);
        match (&it.obstacle, it.kind, it.baseline) {
            (Some(why), ObservationKind::Observe, _) => format!("Cannot observe {name}: {why}."),
            (Some(why), ..) => format!("Cannot apply the monitor {name}: {why}."),
            (_, ObservationKind::Monitor, _) => format!("Applies the monitor {name} to business traffic for {duration}."),
            (.., Some(run)) => format!("Observes {name} for {duration}, and compares its traffic with that of run {run}."),
            (.., None) => format!("Observes {name} for {duration} to record a first baseline, which does not cover it."),
        }
    })
}

/// `3 tests in 2 waves, and 1 that cannot run`.
pub fn extent(plan: &Plan) -> String {
    let waves = plan.tests.last().map_or(0, |test| test.wave as usize);
    let runnable = format!("{} in {}", counted(plan.tests.len(), "test"), counted(waves, "wave"));
    match plan.skipped.len() {
        0 => runnable,
        skipped => format!("{runnable}, and {skipped} that cannot run"),
    }
}

pub fn uncovered(plan: &Plan) -> Option<String> {
    plan.shortfall(plan.coverage.as_deref())
        .map(|why| format!("The run cannot pass, because {why}."))
}

pub fn gap(plan: &Plan) -> String {
    match plan.gap {
        None => "the solver gave no bound".into(),
        Some(gap) if gap <= 0.0 => "the best possible in each wave (gap 0%)".into(),
        Some(gap) => format!("within {:.2}% of the best possible in each wave", gap * 100.0),
    }
}

pub fn role(role: &Role) -> String {
    match role {
        Role::Tester => "tester".into(),
        Role::Parallel(name) => format!("part {}", plain(name)),
        Role::Copy(name) => format!("copy of {name}"),
    }
}

/// With what confines its programs, if it has any.
pub fn sealed(text: String, part: &Part) -> String {
    match part.seal {
        None => text,
        Some(SealKind::Namespaces) => format!("{text} (sealed)"),
        Some(SealKind::Landlock) => format!("{text} (Landlock)"),
        Some(SealKind::Unconfined) => format!("{text} (unconfined)"),
    }
}

pub fn decision(decision: &Decision) -> String {
    plain(&decision.to_string())
}

/// Who or what started a run.
pub(crate) fn origin(run: &Run) -> String {
    let Some(trigger) = &run.trigger else { return "by hand".into() };
    let sources = some_of(trigger.sources.iter().map(ToString::to_string), 4);
    match some_of(&trigger.by, 3) {
        by if by.is_empty() => sources,
        by => format!("{sources} ({})", plain(&by)),
    }
}
