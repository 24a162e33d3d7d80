//! Large made-up systems to plan.

use std::fmt::Write;

pub const NODES: usize = 100;

/// Components in eight layers, each calling one to three of the next layer, on nodes in ten racks.
/// A third of the tests are compositions, and `writing` percent of them all write.
pub fn layered(components: usize, tests: usize, writing: u32, seed: u64) -> String {
    const LAYERS: usize = 8;
    let mut random = fastrand::Rng::with_seed(seed);
    let width = components / LAYERS;
    let mut yaml = String::from("links:\n");
    for node in 0..NODES {
        let _ = writeln!(yaml, "  - {{ between: [n{node}, rack{}] }}", node % 10);
    }
    for rack in 0..10 {
        let _ = writeln!(yaml, "  - {{ between: [rack{rack}, core], length: 2 }}");
    }
    yaml += "components:\n";
    let mut first_callee = Vec::new();
    for index in 0..components {
        let next_layer = (index / width + 1) * width;
        let count = if next_layer + width <= components { random.usize(1..=3) } else { 0 };
        let calls = random.choose_multiple(next_layer..next_layer + width, count);
        first_callee.push(calls.first().copied());
        let calls: Vec<_> = calls.iter().map(|callee| format!("c{callee}")).collect();
        let (node, calls) = (random.usize(..NODES), calls.join(", "));
        let _ = writeln!(
            yaml,
            "  c{index}: {{ node: n{node}, address: 'c{index}.test:80', calls: [{calls}], test_aware: true }}"
        );
    }
    yaml += "tests:\n";
    for index in 0..tests {
        let entered = random.usize(..components);
        let callee =
            first_callee[entered].filter(|_| index % 3 == 0).map(|callee| format!(", c{callee}"));
        let method = if random.u32(..100) < writing { "POST" } else { "GET" };
        let _ = writeln!(
            yaml,
            "  t{index}: {{ covers: [c{entered}{}], needs: {{ cpu: {}m, memory: {}Mi }}, steps: {{ http: {{ method: {method}, path: / }} }} }}",
            callee.unwrap_or_default(),
            random.u32(10..100),
            random.u32(8..128),
        );
    }
    yaml
}
