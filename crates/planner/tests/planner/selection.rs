use insitu_model::{Outcome, TestResult, Verdict};

use crate::{names, node, plan, system};

const SHOP: &str = "
components:
  ui: { address: ui, calls: api }
  api: { address: api, reads: prices, stores: db, calls: worker }
  worker: { address: worker, calls: api }
  prices: { address: prices }
  db: {}
tests:
  page: { covers: ui, GET }
  quote: { covers: [api, prices], GET }
  job: { covers: worker, GET }
  list: { covers: prices, GET }";

#[test]
fn a_change_affects_all_that_depend_on_it_through_any_kind_of_edge_and_around_cycles() {
    let plan = plan(&system(SHOP), &["db"], vec![node("n", "cpu=1", &[])]);
    assert_eq!(plan.affected, ["db", "api", "ui", "worker"]);
    assert_eq!(names(&plan), ["page", "quote", "job"]);
    assert_eq!(plan.chain("ui").collect::<Vec<_>>(), ["ui", "api", "db"]);
    assert_eq!(plan.must_be_tested, ["db"]);
}

#[test]
fn a_change_does_not_affect_what_it_calls() {
    let plan = plan(&system(SHOP), &["ui"], vec![node("n", "cpu=1", &[])]);
    assert_eq!((names(&plan), plan.untested.len()), (vec!["page"], 0));
}

#[test]
fn a_stub_does_not_vouch_for_the_changed_component_it_stands_in_for() {
    let must_be_tested = |more: &str| {
        let pager =
            format!("pager: {{ address: p, duplicate: {{ stub: {{ path: / }} }}, {more} }}");
        let system = system(&format!(
            "components: {{ {pager} }}\ntests: {{ page: {{ covers: pager, POST }} }}"
        ));
        plan(&system, &["pager"], vec![node("n", "cpu=1", &[])]).must_be_tested
    };
    for falls_to_the_stub in ["", "BLOCK", "test_aware: true, isolation: duplicate"] {
        assert_eq!(must_be_tested(falls_to_the_stub), ["pager"], "{falls_to_the_stub}");
    }
    assert!(must_be_tested("test_aware: true").is_empty());
}

#[test]
fn failures_are_pinned_to_the_smallest_part_that_explains_them() {
    let system = system(SHOP);
    let suspects = |failed: &[&[&str]]| {
        let result = |covers: &&[&str]| TestResult {
            covers: covers.iter().map(|&name| name.into()).collect(),
            outcome: Outcome::new(Verdict::Fail, ""),
            ..TestResult::default()
        };
        insitu_planner::suspects(&system, &failed.iter().map(result).collect::<Vec<_>>())
    };
    assert_eq!(suspects(&[&["ui"], &["api", "prices"], &["prices"]]), ["prices"]);
    assert_eq!(suspects(&[&["ui", "api", "prices"], &["api", "prices"]]), ["api → prices"]);
    assert_eq!(suspects(&[&["api"], &["worker"]]), ["api"]);
}
