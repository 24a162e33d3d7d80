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
    let system = system(
        "components: { pager: { address: p, duplicate: { stub: { path: / } } } }\ntests: { page: { covers: pager, POST } }",
    );
    assert_eq!(plan(&system, &["pager"], vec![node("n", "cpu=1", &[])]).must_be_tested, ["pager"]);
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
