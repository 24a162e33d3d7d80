use super::{moves, suite, try_suite};

const ACCOUNT: &str = "
variables: { balance: 5 }
observe: look
transitions:
  take:
    with: { sum: [1, 2] }
    when: sum <= balance
    steps: { http: { method: POST, path: '/take/{{ sum }}' } }
    set: { balance: balance - sum }
  look: { steps: { http: /, expect: { body: '{{ balance }}' } } }
";

#[test]
fn a_tour_takes_each_input_and_the_edge_of_a_guard_and_observes_what_they_did() {
    let suite = suite(ACCOUNT);
    let moves = moves(&suite);
    assert!(moves.contains(&"take (sum: 1)") && moves.contains(&"take (sum: 2)"), "{moves:?}");
    let last = serde_json::to_value(suite.tests[0].test.steps.last()).unwrap();
    assert_eq!((&last["name"], &last["expect"]["body"]), (&"look".into(), &"0".into()));
}

#[test]
fn a_ring_needs_one_round_and_each_dead_end_one_test() {
    let model = |to: fn(usize) -> (usize, usize)| {
        let states: Vec<_> = (0..=30).map(|state| format!("s{state}")).collect();
        let transitions = (0..30).map(|index| {
            let (from, to) = to(index);
            format!("\n  t{index}: {{ from: s{from}, to: s{to}, steps: {{ http: /{index} }} }}")
        });
        suite(&format!(
            "states: [{}]\ntransitions:{}",
            states.join(", "),
            String::from_iter(transitions)
        ))
    };
    let (ring, star) = (model(|index| (index, (index + 1) % 30)), model(|index| (0, index + 1)));
    assert_eq!([ring.tests.len(), ring.steps(), star.tests.len(), star.steps()], [1, 30, 30, 30]);
}

#[test]
fn a_long_chain_with_a_counter_is_not_walked_again_for_each_goal() {
    let states: Vec<_> = (0..=200).map(|state| format!("s{state}")).collect();
    let transitions = (0..200).map(|at| {
        let (on, count) = (format!("to: s{}", at + 1), format!("set: {{ n: n + {at} }}"));
        let transition = |name, keys| {
            format!("\n  {name}{at}: {{ from: s{at}, {keys}, steps: {{ http: /{name}/{at} }} }}")
        };
        transition("on", on) + &transition("count", count)
    });
    let suite = suite(&format!(
        "states: [{}]\nvariables: {{ n: 0 }}\nbound: 8000\ntransitions:{}",
        states.join(", "),
        String::from_iter(transitions)
    ));
    assert!(suite.covered == 400 && suite.steps() < 4 * 400, "{}", suite.steps());
}

#[test]
fn the_seed_decides_the_order_and_length_the_number_of_tests() {
    let transitions =
        String::from_iter((0..12).map(|n| format!("\n  t{n}: {{ steps: {{ http: /{n} }} }}")));
    let with = |settings: &str| suite(&format!("{settings}\ntransitions:{transitions}"));
    assert_eq!(moves(&with("seed: 7")), moves(&with("seed: 7")));
    assert_ne!(moves(&with("seed: 7")), moves(&with("seed: 8")));
    let short = with("length: 4");
    assert_eq!((short.tests.len(), short.steps()), (3, 12));
}

#[test]
fn random_walks_are_as_long_as_the_tests_and_follow_their_seed() {
    let walks = |seed| try_suite(ACCOUNT, Some(seed)).unwrap();
    assert_eq!(walks(1).steps(), suite(ACCOUNT).steps());
    assert_eq!(moves(&walks(1)), moves(&walks(1)));
    assert!((2..9).any(|seed| moves(&walks(seed)) != moves(&walks(1))));
}
