//! A plan or a run as GitHub-flavoured Markdown, for a pull request.

use std::fmt::Write;

use insitu_console::{coverage, details, words};
use insitu_model::{Coverage, Plan, PlannedTest, Run, System, TestDetails, TestResult, label};

use super::{plain, some_of};

/// A comment on GitHub holds 65,536 characters, and a plan has three lists.
const MAX_LIST_BYTES: usize = 16_000;

/// Names and reasons stay text: they make no markup, link or mention, and end no cell.
fn text(raw: &str) -> String {
    let mut escaped = String::new();
    for c in plain(raw).chars() {
        match c {
            '\n' | '\t' => escaped.push(' '),
            '@' => escaped += "@&#8203;",
            _ if "\\`*_[]<>|~&#!$".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped.replace("://", r"\://").replace("www.", r"www\.")
}

fn as_many_as_fit(mut lines: impl Iterator<Item = String>) -> String {
    let mut fitting = String::new();
    while fitting.len() < MAX_LIST_BYTES
        && let Some(line) = lines.next()
    {
        let _ = writeln!(fitting, "{line}");
    }
    match lines.count() {
        0 => fitting,
        more => format!("{fitting}\nAnd {more} more.\n"),
    }
}

fn row<const N: usize>(cells: [impl AsRef<str>; N]) -> String {
    format!("| {} |", cells.map(|cell| text(cell.as_ref())).join(" | "))
}

fn call_paths(all: &Coverage) -> String {
    let mut part = format!("\n#### Call paths\n\n{}.\n", text(&coverage::summary(all)));
    let listed = coverage::listed(all, super::coverage::MAX_LISTED);
    if !listed.is_empty() {
        let _ = writeln!(part, "\n{}\n|---|---|---|", row(coverage::headings(all)));
        listed.iter().for_each(|path| _ = writeln!(part, "{}", row(coverage::cells(path))));
    }
    match all.paths.len() - listed.len() {
        0 => part,
        more => format!("{part}\nAnd {more} more.\n"),
    }
}

pub fn describe_run(run: &Run) -> String {
    let verdict = run.verdict.map_or("running", |verdict| verdict.name());
    let mut page = format!(
        "### Run {} of {}: {verdict}\n\n{}, in {}.\n",
        run.id,
        text(&run.system),
        words::tally(run),
        words::duration(run.duration_ms)
    );
    if let Some(reason) = &run.reason {
        let _ = writeln!(page, "\n> It did not pass, as {}.", text(reason));
    }
    let changed =
        Some(("Changed", some_of(&run.changed, 30))).filter(|(_, names)| !names.is_empty());
    for (heading, names) in changed.into_iter().chain(super::run::findings(run)) {
        let _ = write!(page, "\n- **{heading}:** {}", text(&names));
    }
    let mut tests: Vec<_> = run.tests.iter().chain(&run.observations).collect();
    if !tests.is_empty() {
        tests.sort_by_key(|test| std::cmp::Reverse(test.outcome.verdict));
        page +=
            "\n\n| Verdict | Test | Node | On | Isolation | Reason |\n|---|---|---|---|---|---|\n";
        page += &as_many_as_fit(tests.into_iter().map(result_row));
    }
    page.extend(run.coverage.as_deref().map(call_paths));
    page
}

fn result_row(test: &TestResult) -> String {
    row([
        test.outcome.verdict.name(),
        &test.label(),
        test.node.as_deref().unwrap_or_default(),
        &words::evidence(test),
        &words::isolation(&test.isolation),
        test.outcome.reason.as_deref().unwrap_or_default(),
    ])
}

fn test_details(test: &PlannedTest, details: &TestDetails) -> String {
    let mut part = format!("\n##### {}\n\n", text(&test.name));
    for line in details.lines() {
        let _ = writeln!(part, "- <code>{}</code>", text(&line));
    }
    for note in details::notes(details) {
        let _ = writeln!(part, "- **{}:** {}", note.heading, text(&note.text));
    }
    part
}

/// A test is shown whole or not at all, as a part of its steps would mislead.
fn all_details(plan: &Plan) -> String {
    let mut tests: Vec<_> = details::of_each_test(plan).collect();
    tests.sort_by_cached_key(|(_, details)| !details::is_of_concern(details));
    let (mut part, mut omitted) = (String::from("\n#### What each test does\n"), Vec::new());
    for (test, details) in tests {
        match test_details(test, details) {
            next if part.len() + next.len() <= MAX_LIST_BYTES => part += &next,
            _ => omitted.push(&test.name),
        }
    }
    if !omitted.is_empty() {
        let names = text(&some_of(omitted, 12));
        let _ = writeln!(part, "\n> Too long to show here: {names}. `insitu plan` shows them all.");
    }
    part
}

pub fn describe(plan: &Plan, system: &System) -> String {
    let mut page =
        format!("### Test plan for {}\n\n{}.\n\n", text(&plan.system), words::extent(plan));
    for (heading, names) in
        [("Changed", &plan.changed), ("Affected", &plan.affected), ("Untested", &plan.untested)]
    {
        if !names.is_empty() {
            let _ = writeln!(page, "- **{heading}:** {}", text(&some_of(names, 30)));
        }
    }
    page += &as_many_as_fit(words::observations(plan).map(|line| format!("- {}", text(&line))));
    let warnings = words::uncovered(plan).into_iter().chain(words::holds(plan, system)).take(20);
    for warning in warnings.chain(details::concerns(plan)) {
        let _ = writeln!(page, "\n> {}", text(&warning));
    }
    if !plan.tests.is_empty() {
        page += "\n| Wave | Test | Node | Isolation | Effect on business | Why |\n";
        page += "|--:|---|---|---|---|---|\n";
        page += &as_many_as_fit(plan.tests.iter().map(|test| {
            let cells = [
                &label(&test.name, test.instance.as_ref()),
                &test.node,
                &words::isolation(&test.isolation),
                &words::effect(test, system),
                &test.why,
            ];
            format!("| {} {}", test.wave, row(cells))
        }));
        page += &all_details(plan);
    }
    if !plan.skipped.is_empty() {
        page += "\n#### Cannot run\n\n";
        page += &as_many_as_fit(plan.skipped.iter().map(|test| {
            let name = label(&test.name, test.instance.as_ref());
            format!("- **{}**: {}", text(&name), text(&test.reason))
        }));
    }
    page.extend(plan.coverage.as_deref().map(call_paths));
    page
}
