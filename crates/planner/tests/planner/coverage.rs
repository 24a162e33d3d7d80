//! Which call paths count, which are declared, and what sightings prove about them.

use std::collections::{BTreeSet, HashSet};

use insitu_model::{Coverage, CoverageGoal, PathEvidence, Selection, System, TestResult};
use insitu_planner::{Snapshot, witnessed};

use crate::{node, plan, system};

/// `calls` is as `a:bc b:c c:`, with one letter for each component, and `tests` is as `abc b`.
fn lettered(heading: &str, calls: &str, tests: &str) -> System {
    let list = |letters: &str| format!("{:?}", letters.chars().collect::<Vec<_>>());
    let components = calls.split(' ').map(|entry| {
        let (name, called) = entry.split_once(':').unwrap();
        format!("  '{name}': {{ address: '{name}.test:80', calls: {} }}\n", list(called))
    });
    let tests = (tests.split_whitespace())
        .map(|covers| format!("  '{covers}': {{ covers: {}, GET }}\n", list(covers)));
    system(&format!(
        "{heading}\ncomponents:\n{}tests:\n{}",
        components.collect::<String>(),
        tests.collect::<String>()
    ))
}

fn planned(system: &System, changed: &[&str], gates: &[&str]) -> Coverage {
    let plan = plan(system, changed, vec![node("only", "cpu=8,memory=8Gi", gates)]);
    Coverage::clone(&plan.coverage.unwrap())
}

fn compact(coverage: &Coverage, is_wanted: impl Fn(&insitu_model::CallPath) -> bool) -> String {
    let paths = coverage.paths.iter().filter(|path| is_wanted(path));
    paths.map(|path| path.steps().collect::<String>()).collect::<Vec<_>>().join(" ")
}

fn with(coverage: &Coverage, evidence: PathEvidence) -> String {
    compact(coverage, |path| path.evidence == Some(evidence))
}

fn result(test: &str, seen: &str, silent: &str) -> TestResult {
    let names = |letters: &str| letters.chars().map(String::from).collect();
    TestResult {
        name: test.into(),
        witnessed: names(seen),
        silent: names(silent),
        ..TestResult::default()
    }
}

/// After one test, with a gate at each component that is seen or silent.
fn after(calls: &str, test: &str, seen: &str, silent: &str) -> Coverage {
    let (system, result) = (lettered("", calls, test), result(test, seen, silent));
    let gates: Vec<_> = result.witnessed.iter().chain(&result.silent).map(String::as_str).collect();
    witnessed(&system, &planned(&system, &[], &gates), std::slice::from_ref(&result))
}

#[test]
fn paths_start_in_the_affected_part_and_all_that_is_deeper_is_one_step() {
    let calls = "a:b b:c c:de d:f e:f f: x:f";
    let paths =
        |heading, changed| compact(&planned(&lettered(heading, calls, ""), changed, &[]), |_| true);
    assert_eq!(paths("", &["b"]), "bc bcd bcd… bce bce… ab abc abc…");
    assert_eq!(paths("coverage: { path_length: 1 }", &["b"]), "bc bc… ab ab…");
    assert_eq!(paths("coverage: { path_length: 9 }", &["a"]), "ab abc abcd abcdf abce abcef");
    assert_eq!(plan(&lettered("", calls, ""), &[], vec![]).coverage.unwrap().paths.len(), 15);
    assert_eq!(plan(&lettered("", "a:a b:", ""), &[], vec![]).coverage, None);
}

#[test]
fn a_cycle_is_not_gone_round_and_a_dependency_that_is_listed_twice_is_one_call() {
    let ring = lettered("coverage: { path_length: 10 }", "a:b b:c c:a", "");
    assert_eq!(compact(&planned(&ring, &[], &[]), |_| true), "ab abc bc bca ca cab");
    let twice = system("components: { a: { calls: b, stores: b }, b: {} }");
    assert_eq!(compact(&planned(&twice, &[], &[]), |_| true), "ab");
}

#[test]
fn covers_declares_a_chain_or_a_fan_and_no_shortcut_beside_it() {
    for (calls, test, declared) in [
        ("a:bc b:c c:", "abc", "ab abc bc"),
        ("a:bc b:c c:", "acb", "ab ac"),
        ("a:b b:c c:", "acb", "ab abc bc"),
        ("a:b b:c c:", "ac", ""),
        ("a:b b:a", "ab", "ab"),
        ("a:b b:c c:de d: e:", "abce", "ab abc abc… bc bce ce"),
        ("a:b b:c c:", "ab bc", "ab bc"),
    ] {
        let coverage = planned(&lettered("", calls, test), &[], &[]);
        assert_eq!(
            compact(&coverage, |path| path.declared_by.is_some()),
            declared,
            "{calls}, {test}"
        );
    }
}

#[test]
fn a_left_out_test_declares_nothing_and_a_named_one_answers_only_for_its_own_paths() {
    let system = lettered("coverage: { min_declared: 100% }", "a:bc b: c:", "ab ac");
    let snapshot = Snapshot { nodes: vec![node("only", "cpu=1", &[])], ..Snapshot::default() };
    let plan = |selection| insitu_planner::plan(&system, &selection, &snapshot).unwrap();
    assert_eq!(plan(Selection::default()).coverage.unwrap().shortfall, None);

    let edited = Selection { leave_out: vec!["ac".into()], ..Selection::default() };
    let without = plan(edited.clone());
    assert_eq!(without.untested_by_choice, ["c"]);
    assert_eq!(
        without.coverage.unwrap().shortfall.as_deref(),
        Some("its tests declare 1 of 2 call paths, 50% where 100% is required; missing: a → c")
    );
    let coverage = CoverageGoal { min_declared: "50".parse().ok(), ..CoverageGoal::default() };
    assert_eq!(plan(Selection { coverage, ..edited }).coverage.unwrap().shortfall, None);

    let named =
        plan(Selection { tests: vec!["ab".into()], ..Selection::default() }).coverage.unwrap();
    assert_eq!((compact(&named, |_| true), &named.shortfall), ("ab".into(), &None));
}

#[test]
fn too_many_paths_shorten_the_length_and_then_no_threshold_is_met() {
    let dense = |size: usize, goal: &str| {
        let names: Vec<_> = (0..size).map(|index| format!("c{index}")).collect();
        let all = names.iter().map(|name| format!("  {name}: {{ calls: {names:?} }}\n"));
        let yaml = format!("coverage: {{ {goal} }}\ncomponents:\n{}", all.collect::<String>());
        planned(&system(&yaml), &[], &[])
    };
    let cut = dense(20, "path_length: 10");
    assert_eq!((cut.path_length, cut.paths.len()), (2, 20 * 19 + 2 * 20 * 19 * 18));
    assert_eq!((cut.cut_from(), cut.shortfall), (Some(10), None));
    assert!(dense(40, "min_witnessed: 1%").shortfall.unwrap().ends_with("set `path_length` to 1"));
    let uncounted = dense(110, "path_length: 1, min_declared: 1%");
    assert!(uncounted.paths.is_empty() && uncounted.shortfall.is_some());
}

#[test]
fn not_seen_is_told_from_nothing_there_to_see_it() {
    let coverage = after("a:bcd b: c: d:", "a", "b", "c");
    let isolation_options: Vec<_> = coverage.paths.iter().map(|path| path.status_text()).collect();
    assert_eq!(isolation_options, ["witnessed", "not seen", "no gate or copy at d"]);
    assert_eq!((coverage.declared, coverage.witnessed), (0, Some(1)));

    let system = lettered("", "a:b b:", "ab");
    let elsewhere = TestResult { unproven: vec!["b".into()], ..result("ab", "", "") };
    let coverage = witnessed(&system, &planned(&system, &[], &["b"]), &[elsewhere]);
    assert_eq!(with(&coverage, PathEvidence::Unwatched), "ab");
}

#[test]
fn a_call_is_witnessed_only_if_nobody_else_can_have_made_it() {
    let diamond = "a:bc b:d c:d d:";
    for (calls, seen, silent, certain, ambiguous) in [
        (diamond, "bd", "c", "ab abd bd", ""),
        (diamond, "bd", "", "ab", "abd bd cd"),
        (diamond, "bcd", "", "ab ac", "abd acd bd cd"),
        // The tester's own requests arrive at a, and c has the traffic only from b.
        ("a:b b:ac c:b", "abc", "", "ab abc bc", "ba cb cba"),
        ("a:b b:c c:", "c", "", "bc", ""),
        ("a:b b:c c:de d: e:", "bce", "d", "ab abc abc… bc bce ce", ""),
        // No declared call leads to x, so it may be the one that called b.
        ("a:b x:b b:", "bx", "", "", "ab xb"),
    ] {
        let coverage = after(calls, "a", seen, silent);
        let found =
            [PathEvidence::Witnessed, PathEvidence::Ambiguous].map(|kind| with(&coverage, kind));
        assert_eq!(found, [certain, ambiguous], "{calls}, seen at {seen}");
    }
}

#[test]
fn two_tests_do_not_add_up_to_one_path() {
    let system = lettered("coverage: { min_witnessed: 67% }", "a:b b:c c:", "ab bc");
    let results = [result("ab", "b", "c"), result("bc", "bc", "")];
    let planned = planned(&system, &[], &["b", "c"]);
    assert_eq!(planned.shortfall, None);
    assert_eq!(
        witnessed(&system, &planned, &results).shortfall.unwrap(),
        "gates and copies witnessed 2 of 3 call paths, 66% where 67% is required; missing: a → b → c (not seen)"
    );
}

#[test]
fn a_silent_copy_rules_nothing_out_while_its_original_can_be_read() {
    let evidence = |more: &str| {
        let system = system(&format!(
            "components:
  a: {{ address: 'a.test:80', calls: [b, d], {more} COPY }}
  b: {{ address: 'b.test:80', reads: d, COPY }}
  d: {{ address: 'd.test:80', test_aware: true }}
  r: {{ address: 'r.test:80', reads: b }}
tests: {{ a: {{ covers: a, POST }} }}"
        ));
        let plan = plan(&system, &[], vec![node("only", "cpu=8", &["d"])]);
        let result =
            TestResult { isolation: plan.tests[0].isolation.clone(), ..result("a", "ad", "b") };
        let coverage = witnessed(&system, &plan.coverage.unwrap(), &[result]);
        [PathEvidence::Witnessed, PathEvidence::Unseen].map(|kind| with(&coverage, kind))
    };
    assert_eq!(evidence(""), ["ad", "ab abd bd"]);
    assert_eq!(evidence("reads: r,"), ["", "ab abd"]);
}

/// Sends made-up traffic through made-up graphs, and shows the planner only what gates would see.
#[test]
fn no_call_is_witnessed_that_was_not_made() {
    let letters: Vec<char> = ('a'..='g').collect();
    let mut proved = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut some = |one_in: u32| -> String {
            letters.iter().filter(|_| random.u32(..one_in) == 0).collect()
        };
        let calls: Vec<_> = letters.iter().map(|&from| (from, some(4))).collect();
        let (ungated, mut reached, mut made) = (some(3), vec!['a'], HashSet::new());
        let mut next = 0;
        while let Some(&from) = reached.get(next) {
            let (called, skipped) = (&calls[from as usize - 'a' as usize].1, some(3));
            for to in called.chars().filter(|&to| !skipped.contains(to)) {
                made.insert((from, to));
                reached.extend((!reached.contains(&to)).then_some(to));
            }
            next += 1;
        }
        if calls.iter().all(|(from, called)| called.chars().all(|to| to == *from)) {
            continue;
        }
        let gated: BTreeSet<_> = letters.iter().filter(|&&at| !ungated.contains(at)).collect();
        let (seen, silent): (String, String) =
            gated.into_iter().partition(|at| reached.contains(at));
        let calls: Vec<_> = calls.iter().map(|(from, called)| format!("{from}:{called}")).collect();
        for path in after(&calls.join(" "), "a", &seen, &silent).paths {
            let steps: Vec<_> =
                path.steps().flat_map(str::chars).filter(|&step| step != '…').collect();
            let was_taken = steps.windows(2).all(|call| made.contains(&(call[0], call[1])));
            match path.evidence.unwrap() {
                PathEvidence::Witnessed => {
                    assert!(was_taken, "seed {seed}: {path:?}");
                    proved += 1;
                }
                PathEvidence::Unseen if !path.path.ends_with('…') => {
                    assert!(!was_taken, "seed {seed}: {path:?}")
                }
                _ => {}
            }
        }
    }
    assert!(proved > 100, "{proved}");
}
