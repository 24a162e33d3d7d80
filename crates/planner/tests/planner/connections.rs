use insitu_model::{NodeStatus, Plan, Selection, System};
use insitu_planner::Snapshot;

use crate::{node, system};

/// `a` failed to connect to the address, `b` has not tried, and `c` has connected.
fn plan_knowing(system: &System, address: &str, names: &[&str]) -> Plan {
    let on_own_host = |name: &&str| NodeStatus { host: (*name).into(), ..node(name, "cpu=2", &[]) };
    let attempts = [("a".into(), Err("no answer".into())), ("c".into(), Ok(()))];
    let snapshot = Snapshot {
        nodes: names.iter().map(on_own_host).collect(),
        attempts: [(address.into(), attempts.into())].into(),
        ..Snapshot::default()
    };
    insitu_planner::plan(system, &Selection::default(), &snapshot).unwrap()
}

#[test]
fn only_a_node_that_has_connected_gets_the_tester() {
    let system = system(
        "components: { web: { node: a, address: 'web:80' } }\ntests: { t: { covers: web, GET } }",
    );
    assert_eq!(plan_knowing(&system, "other:80", &["a", "b", "c"]).tests[0].node, "a");
    assert_eq!(plan_knowing(&system, "web:80", &["a", "b", "c"]).tests[0].node, "c");
    assert_eq!(
        plan_knowing(&system, "web:80", &["a", "b"]).skipped[0].reason,
        "no node can take its tester: a cannot connect to web:80: no answer; b is not known to reach web:80"
    );
}

#[test]
fn a_copy_needs_its_live_peers_and_its_tester_does_not_need_the_original() {
    let system = system(
        "components:
  api: { address: 'api:80', calls: log, duplicate: { command: [copy, '{{ port }}', '{{ address.log }}'], files: copy } }
  log: { address: 'log:80', test_aware: true }
tests: { t: { covers: api, POST } }",
    );
    let plan = plan_knowing(&system, "log:80", &["a", "b", "c"]);
    let connections = insitu_planner::connections(&system, &plan.tests[0]);
    let pairs: Vec<_> = connections.iter().map(|it| (it.from, it.to.authority())).collect();
    assert_eq!(pairs, [("c", "log:80".to_owned())]);
}
