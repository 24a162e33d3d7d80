//! Plans for seeded random systems, audited by code that shares nothing with the planner.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use insitu_model::{PlannedTest, Resources, Route, System, Technique};

use crate::{node, plan, system};

const COMPONENTS: usize = 7;

fn random_system(random: &mut Rng) -> System {
    let mut yaml = String::from("components:\n");
    for index in 0..COMPONENTS {
        let count = random.usize(..3);
        let mut others =
            random.choose_multiple((0..COMPONENTS).filter(|&other| other != index), count);
        let store = others.pop_if(|_| random.u8(..4) == 0);
        let list = |indices: &[usize]| {
            indices.iter().map(|index| format!("c{index}")).collect::<Vec<_>>().join(", ")
        };
        let offers = [
            ("test_aware: true", 4),
            ("forwards_tag: true", 5),
            ("time_critical: true", 1),
            ("COPY", 7),
            ("BLOCK", 6),
        ];
        let offers: Vec<_> = offers
            .into_iter()
            .filter(|&(_, odds)| random.u8(..10) < odds)
            .map(|(key, _)| key)
            .collect();
        yaml += &format!(
            "  c{index}: {{ address: c{index}, calls: [{}], stores: [{}], {} }}\n",
            list(&others),
            list(store.as_slice()),
            offers.join(", ")
        );
    }
    yaml += "tests:\n";
    for index in 0..12 {
        let (entered, memory, method) = (
            random.usize(..COMPONENTS),
            random.u32(1..200),
            if random.bool() { "GET" } else { "POST" },
        );
        yaml += &format!(
            "  t{index}: {{ covers: c{entered}, needs: {{ memory: {memory}Mi }}, {method} }}\n"
        );
    }
    system(&yaml)
}

/// Follows a write from the tester, and returns the live components that it changes.
fn audit_writes<'a>(system: &'a System, test: &PlannedTest) -> HashSet<&'a str> {
    let gate =
        |name: &str| test.gates.iter().find(|gate| gate.component == name).map(|gate| gate.role);
    let (mut waiting, mut seen, mut live) =
        (vec![&system.tests[&test.name].covers[0]], HashSet::new(), HashSet::new());
    while let Some(name) = waiting.pop() {
        let (component, technique) = (&system.components[name], *test.isolation.get(name).unwrap());
        if !seen.insert(name) {
            continue;
        }
        match technique {
            Technique::Tag => assert!(component.test_aware),
            Technique::Block => {
                assert!(gate(name) == Some(Route::Admit) && !component.time_critical)
            }
            Technique::Duplicate => {
                assert!(
                    component
                        .stores
                        .iter()
                        .all(|store| *test.isolation.get(store).unwrap() == Technique::Duplicate)
                );
                waiting.extend(&component.stores);
            }
            Technique::Forward => assert!(component.forwards_tag && component.stores.is_empty()),
            other => panic!("{name} is written to under {other}"),
        }
        if technique != Technique::Duplicate {
            live.extend((technique != Technique::Forward).then_some(name.as_str()));
            for callee in &component.calls {
                assert!(component.test_aware || component.forwards_tag);
                assert!(
                    *test.isolation.get(callee).unwrap() != Technique::Duplicate
                        || gate(callee) == Some(Route::Divert)
                );
            }
        }
        waiting.extend(&component.calls);
    }
    live
}

#[test]
fn every_plan_isolates_all_writes_fits_its_nodes_and_keeps_writers_apart() {
    let mut writers = 0;
    for seed in 0..300 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let system = random_system(random);
        let gates: Vec<_> =
            system.components.keys().map(String::as_str).filter(|_| random.u8(..4) > 0).collect();
        let nodes =
            vec![node("n", "cpu=1,memory=256Mi", &gates), node("m", "cpu=100m,memory=128Mi", &[])];
        let plan = plan(&system, &[], nodes.clone());
        assert_eq!(plan.tests.len() + plan.skipped.len(), system.tests.len());
        assert_eq!(plan, crate::plan(&system, &[], nodes.clone()));

        let (mut used, mut written) = (HashMap::<_, Resources>::new(), HashSet::new());
        for test in &plan.tests {
            test.parts
                .iter()
                .for_each(|part| used.entry((test.wave, &part.node)).or_default().add(&part.needs));
            if system.tests[&test.name].writes() {
                writers += 1;
                assert!(
                    audit_writes(&system, test)
                        .into_iter()
                        .all(|name| written.insert((test.wave, name)))
                );
            }
        }
        for ((_, name), used) in used {
            assert_eq!(
                nodes
                    .iter()
                    .find(|node| node.name == *name)
                    .unwrap()
                    .offered
                    .shortfalls(&used)
                    .next(),
                None
            );
        }
    }
    assert!(writers > 500, "only {writers} writing tests were planned");
}
