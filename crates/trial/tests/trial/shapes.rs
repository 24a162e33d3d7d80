//! One system, and trials of every shape in it.

use std::sync::{Arc, LazyLock};

use insitu_model::{GateUse, Part, PlannedTest, Role, Route, System, Technique, TestFile};
use insitu_trial::Trial;
use serde_json::json;

pub static SYSTEM: LazyLock<Arc<System>> = LazyLock::new(|| {
    let at = |port: u16| format!("http://127.0.0.1:{port}");
    let block = json!({ "sole_writer": true, "snapshot": ["save"], "restore": ["load"] });
    let write = json!([{ "http": { "method": "POST", "path": "/" }, "expect": { "status": 200 } }]);
    let system = json!({
        "components": {
            "front": { "address": at(1001), "host": "front.example", "test_aware": true, "calls": ["middle", "mail"] },
            "middle": { "address": at(1002), "calls": ["store", "mail"], "duplicate": { "stub": [] } },
            "store": { "instances": [{ "address": at(1003) }, { "address": at(1004) }], "block": block },
            "archive": { "address": at(1005), "block": block },
            "mail": { "address": at(1006) },
        },
        "tests": {
            "enters": { "covers": ["front"], "steps": write },
            "seeks": { "covers": ["front"], "steps": write, "residue": [{ "http": "/" }] },
            "crosses": { "covers": ["front", "middle"], "never_reaches": ["mail"], "steps": write },
            "reads": { "covers": ["front", "middle"], "steps": [{ "http": "/" }] },
        },
    });
    Arc::new(serde_json::from_value(system).unwrap())
});

/// Parts as (role, node), and gates as (component, node, route). Each part has a file named after its node.
pub fn trial(test: &str, parts: &[(Role, &str)], gates: &[(&str, &str, Route)]) -> Trial {
    let part = |(role, node): &(Role, &str)| Part {
        seal: None,
        role: role.clone(),
        node: node.to_string(),
        needs: Default::default(),
        learned: Vec::new(),
    };
    let gate = |&(component, node, role): &(&str, &str, Route)| GateUse {
        address: SYSTEM.components[component].first_address().unwrap().clone(),
        component: component.into(),
        node: node.into(),
        role,
    };
    let isolation = [("front".into(), Technique::Tag), ("middle".into(), Technique::Duplicate)];
    let test = PlannedTest {
        name: test.into(),
        isolation: Arc::new(isolation.into_iter().collect()),
        parts: parts.iter().map(part).collect(),
        gates: Arc::new(gates.iter().map(gate).collect()),
        ..PlannedTest::default()
    };
    Trial::new("token".into(), test, |role| {
        let own = parts.iter().filter(|(other, _)| other == role);
        own.map(|(_, node)| TestFile { hash: node.to_string(), ..TestFile::default() }).collect()
    })
}

pub fn copy() -> Role {
    Role::Copy("middle".into())
}

pub fn random_trial(random: &mut fastrand::Rng) -> Trial {
    let nodes = &["a", "b", "c"][..random.usize(1..=3)];
    let [one, two, three, four, five, six, seven] =
        [(); 7].map(|()| *random.choice(nodes).unwrap());
    let (mut parts, mut gates) = (vec![(Role::Tester, one)], Vec::new());
    parts.extend((random.u8(..3) == 0).then(|| (Role::Parallel("side".into()), two)));
    gates.extend(random.bool().then_some(("front", three, Route::Pass)));
    if random.bool() {
        parts.push((copy(), four));
        gates.push(("middle", five, Route::Divert));
    }
    let holds = [("store", six), ("store", seven), ("archive", three)];
    gates
        .extend(holds[..random.usize(..=3)].iter().map(|&(name, node)| (name, node, Route::Admit)));
    trial("enters", &parts, &gates)
}
