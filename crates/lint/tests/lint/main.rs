//! Each file here holds the tests of one rule. A line that ends in `# error` or `# warning` must get
//! that finding, and no other line may get any. `# error RULE` asks for another rule than the file's.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod advice;
mod paths;
mod size;

use std::{fs, path::Path};

use insitu_config::read_definition;
use insitu_lint::{Finding, review};
use insitu_model::Rule;

const COMPONENTS: &str = "
components:
  web: { address: 'http://web', calls: [db, broker, cache] }
  db: { address: 'grpc://db:1' }
  broker: { address: 'mqtt://broker:1883' }
  cache: { address: 'redis://cache:6379' }
";

#[track_caller]
fn findings_in(file: &Path) -> Vec<Finding> {
    let reviewed =
        read_definition(file, &|_| None).and_then(|(all, sources)| review(&all, &sources));
    reviewed.unwrap_or_else(|error| panic!("{error}")).findings
}

#[track_caller]
fn findings_of(tests: &str) -> Vec<Finding> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{tests}{COMPONENTS}")).unwrap();
    findings_in(file.path())
}

#[track_caller]
fn assert_marked(rule: Rule, tests: &str) {
    let (mut expected, mut test, mut near_misses) = (Vec::new(), "", 0);
    for (index, line) in tests.lines().enumerate() {
        if line.starts_with("  ") && line[2..].starts_with(char::is_alphabetic) {
            test = line.trim().split(':').next().unwrap();
            near_misses += usize::from(test.starts_with("sound-"));
        }
        if let Some((_, mark)) = line.split_once(" # ").filter(|(code, _)| !code.trim().is_empty())
        {
            let mark = if mark.contains(' ') { mark.into() } else { format!("{mark} {rule}") };
            expected.push(format!("{} {test}: {mark}", index + 1));
        }
    }
    assert!(!expected.is_empty() && near_misses > 0);
    // Tests of the other rules share their requests for brevity.
    let is_pairwise = |rule| matches!(rule, Rule::DuplicateTest | Rule::ContradictingTests);
    let mut findings = findings_of(tests);
    findings.retain(|finding| finding.rule == rule || !is_pairwise(finding.rule));
    let found: Vec<_> = (findings.iter())
        .map(|it| format!("{} {}: {} {}", it.line, it.test.as_ref().unwrap(), it.severity, it.rule))
        .collect();
    let missed: Vec<_> = expected.iter().filter(|it| !found.contains(it)).collect();
    let others = findings.iter().zip(&found).filter(|(_, it)| !expected.contains(it));
    let others: Vec<_> = others.map(|(finding, it)| format!("{it}: {}", finding.message)).collect();
    assert!(found == expected, "missed: {missed:#?}\nnot expected: {others:#?}\nall: {found:#?}");
    assert!(findings.iter().all(|it| !it.message.is_empty() && !it.remedy.is_empty()));
}

macro_rules! rules {
    ($($name:ident: $rule:ident,)*) => {$(
        #[test]
        fn $name() {
            assert_marked(Rule::$rule, include_str!(concat!(stringify!($name), ".yaml")));
        }
    )*};
}

rules! {
    no_verdict: NoVerdict,
    early_verdict: EarlyVerdict,
    pass_overwrites_fail: PassOverwritesFail,
    unreachable_branch: UnreachableBranch,
    wait_without_timer: WaitWithoutTimer,
    impossible_limit: ImpossibleLimit,
    undefined_variable: UndefinedVariable,
    unused_variable: UnusedVariable,
    idle_part: IdlePart,
    deadlock: Deadlock,
    endless_loop: EndlessLoop,
    contradicting_tests: ContradictingTests,
    duplicate_test: DuplicateTest,
    read_only_writes: ReadOnlyWrites,
}
