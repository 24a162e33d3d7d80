//! What `insitu check` prints: findings, and apart from them, advice.

use console::style;
use insitu_lint::{Advice, Cleanup, Finding, Severity, TestData};

use super::{Table, indented, plain, some_of};

pub fn findings(findings: &[Finding]) -> String {
    let each = findings.iter().map(|finding| {
        let Finding { rule, severity, test, file, line, column, message, remedy } = finding;
        let heading = style(format!("{severity}[{rule}]")).bold();
        let heading = if *severity == Severity::Error { heading.red() } else { heading.yellow() };
        let place = plain(&format!("{file}:{line}:{column}"));
        let owner = test.as_ref().map_or("in a model".into(), |test| format!("in `{test}`"));
        let words = plain(&format!("{owner}: {message}\n help: {remedy}"));
        format!("{place}: {heading} {words}\n\n")
    });
    each.collect()
}

pub fn advice(advice: &[Advice], untested: &[String]) -> String {
    if advice.is_empty() {
        return String::new();
    }
    let mut table = Table::new(["component", "techniques that hold", "a test that writes there"]);
    let mut details = String::new();
    for Advice { component, holds, writing, reason, options } in advice {
        let holds: Vec<_> = holds.iter().map(ToString::to_string).collect();
        let writing = writing.map_or("would not run".into(), |how| format!("runs, by {how}"));
        table.row([component.clone(), holds.join(", "), writing]);
        if !options.is_empty() {
            details += &format!("\nTo let tests write to {component}, add one of these to it:\n");
        } else if let Some(reason) = reason {
            details += &format!("\nA test at {component} would not run:\n{}", indented(reason, 4));
        }
        for option in options {
            let heading = format!("# {}, only if {}", option.technique, option.only_if);
            details += &indented(&format!("{heading}\n{}", option.yaml), 4);
        }
    }
    if !untested.is_empty() {
        let names = untested.join(", ");
        details += &format!("\nNo test covers these, so a change to one cannot pass: {names}\n");
    }
    format!("\nAdvice\n\n{table}{details}")
}

pub fn data(TestData { unmarked, remedy, cleanup }: &TestData) -> String {
    let mut text = remedy.map_or_else(String::new, |remedy| {
        format!(
            "\nThese tests send data without their token from one live component to another: {}\n{remedy}\n",
            some_of(unmarked, 30)
        )
    });
    if !cleanup.is_empty() {
        text +=
            "\nThese `cleanup` steps are not isolated. Each must remove only what has its token:\n";
    }
    for Cleanup { test, at, action } in cleanup {
        text += &indented(&format!("{test}, at {at}: {action}"), 4);
    }
    plain(&text)
}
