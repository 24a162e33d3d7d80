//! Wording that the terminal, the reports and the console share.

use std::collections::HashSet;

use indexmap::IndexMap;
use insitu_model::{
    Coverage, Decision, Part, Plan, PlannedTest, Role, Run, System, Technique, Verdict, show_amount,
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

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn tally(run: &Run) -> String {
    let count = |verdict| {
        run.tests.iter().filter(|test| test.has_ended() && test.outcome.verdict == verdict).count()
    };
    let verdicts = [Verdict::Pass, Verdict::Fail, Verdict::Inconc, Verdict::Error, Verdict::None];
    let to_go = run.tests.iter().filter(|test| !test.has_ended()).count();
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

pub fn isolation(techniques: &IndexMap<String, Technique>) -> String {
    if !techniques.is_empty()
        && techniques.values().all(|&technique| technique == Technique::ReadOnly)
    {
        return Technique::ReadOnly.to_string();
    }
    some_of(techniques.iter().map(|(name, technique)| format!("{name}: {technique}")), 6)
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
    let hold = |name: &String| {
        Some(format!(
            "{name} for at most {}",
            system.components.get(name)?.block.as_ref()?.max_hold
        ))
    };
    let effects = [
        ("holds ", some_of(under(Technique::Block).filter_map(hold), 4), ""),
        ("writes tagged data to ", some_of(under(Technique::Tag), 4), ""),
        ("uses a copy of ", some_of(under(Technique::Duplicate), 4), ""),
        ("has ", some_of(under(Technique::BuiltIn), 4), " test itself"),
    ];
    let said: Vec<_> = (effects.iter().filter(|(_, names, _)| !names.is_empty()))
        .map(|(before, names, after)| format!("{before}{names}{after}"))
        .collect();
    if said.is_empty() { "only reads".into() } else { said.join("; ") }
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
        let longest = system.components.get(name)?.block.as_ref()?.max_hold;
        let times = counted(times, "time");
        Some(format!("Holds business traffic to {name} for at most {longest}, {times}."))
    };
    times.into_iter().filter_map(sentence).collect()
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

/// Untested components as two lists: those that no test covers, and those whose tests were left out.
pub fn untested(names: &[String], by_choice: &[String]) -> [String; 2] {
    let by_choice: HashSet<_> = by_choice.iter().collect();
    [false, true]
        .map(|chosen| some_of(names.iter().filter(|name| by_choice.contains(name) == chosen), 30))
}

/// What keeps a run from passing even if all its tests do.
pub fn lack(plan: &Plan, coverage: Option<&Coverage>) -> Option<String> {
    let [bare, left_out] = untested(&plan.must_be_tested, &plan.untested_by_choice);
    let lacks = [
        (!bare.is_empty()).then(|| format!("no test covers {bare}")),
        (!left_out.is_empty()).then(|| format!("the tests of {left_out} were left out")),
        coverage.and_then(|coverage| coverage.shortfall.clone()),
    ];
    lacks.into_iter().flatten().reduce(|all, next| format!("{all}, and {next}"))
}

pub fn uncovered(plan: &Plan) -> Option<String> {
    lack(plan, plan.coverage.as_deref()).map(|why| format!("The run cannot pass, because {why}."))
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

/// `approved by ada: it is quiet now`.
pub fn decision(Decision { approved, by, comment, .. }: &Decision) -> String {
    let verb = if *approved { "approved" } else { "rejected" };
    let comment = comment.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default();
    plain(&format!("{verb} by {by}{comment}"))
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
