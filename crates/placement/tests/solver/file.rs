use insitu_placement::file::{Answer, Status, parse};
use insitu_placement::{Error, Settings};
use serde_json::json;

fn answer(text: &str) -> Result<Answer, Error> {
    parse(text)?.solve(&Settings::default())
}

fn with(nodes: &str, testers: &str) -> String {
    format!("max_profit: 10\nnodes: [{nodes}]\ntesters: [{testers}]\n")
}

#[test]
fn json_and_yaml_give_the_same_named_answer() {
    let problem = json!({
        "max_profit": 100,
        "nodes": [{"name": "a", "capacity": {"cpu": 10, "disk": 0}}, {"name": "b", "capacity": {"cpu": 30}}],
        "links": [{"between": ["a", "b"], "length": 4}],
        "testers": [
            {"name": "writer", "needs": {"disk": 1, "battery": 99}, "targets": ["a"]},
            {"name": "pinned", "options": {"a": {"profit": 7, "needs": {"cpu": 3}}}},
            {"name": "giant", "needs": {"cpu": 31}},
        ],
    });
    let yaml = serde_yaml::to_string(&problem).unwrap();
    for text in [problem.to_string(), format!("\u{feff}{}", yaml.replace('\n', "\r\n")), yaml] {
        let answer =
            serde_json::to_value(Answer { solve_ms: 0.0, ..answer(&text).unwrap() }).unwrap();
        let expected = json!({
            "status": "optimal", "assignment": {"writer": "b", "pinned": "a"}, "unplaced": ["giant"],
            "profit": 103, "bound": 103, "gap": 0.0, "placed_bound": 2, "solve_ms": 0.0,
        });
        assert_eq!(answer, expected);
    }
}

#[test]
fn anchors_and_merge_keys_are_applied() {
    let text = with(
        "{name: a, capacity: {cpu: 3}}",
        "&first {name: t, needs: {cpu: 2}}, {<<: *first, name: u}",
    );
    assert_eq!(answer(&text).unwrap().unplaced.len(), 1);
}

#[test]
fn empty_lists_and_zero_capacities_have_proved_answers() {
    let idle = "{name: t, needs: {cpu: 0}}, {name: u, needs: {cpu: 1}}";
    for (text, placed) in [
        (with("", ""), 0),
        (with("", idle), 0),
        (with("{name: a}", ""), 0),
        (with("{name: a, capacity: {cpu: 0}}", idle), 1),
    ] {
        let answer = answer(&text).unwrap();
        assert_eq!((answer.status, answer.assignment.len()), (Status::Optimal, placed), "{text}");
    }
}

#[test]
fn bad_input_is_refused_with_its_place_and_cause() {
    let node = "{name: a, capacity: {cpu: 1}}";
    let many = (0..33).map(|index| format!("r{index}: 1")).collect::<Vec<_>>().join(", ");
    let far = format!("{{name: t, targets: [{}]}}", ["a"; 300].join(", "));
    for (text, message) in [
        (with(node, &"[".repeat(1_000_000)), "nested more than 64"),
        (with("{name: a}, {name: a}", ""), "nodes[1]: nodes[0] already has the name \"a\""),
        (with(node, "{name: t}, {name: t}"), "testers[1]: testers[0] already has the name \"t\""),
        (with(node, "{name: t, targets: [b]}"), "testers[0]: \"b\" is not listed under `nodes`"),
        (with(node, "{name: t, options: {b: {profit: 1}}}"), "testers[0]: \"b\" is not listed"),
        (with(node, "") + "links: [{between: [a, b]}]", "links[0]: \"b\" is not listed"),
        (with(node, "") + "weights: {ram: 1}", "weights: no node has a capacity for \"ram\""),
        (with(node, "{name: t, targets: [a], options: {}}"), "take the place of"),
        (with(node, "{name: t, needs: {cpu: -1}}"), "a whole number, 0 or more"),
        (with(node, "{name: t, needs: {cpu: 0.5}}"), "a whole number, 0 or more"),
        (
            with(node, "{name: t, needs: {cpu: 18446744073709551616}}"),
            "line 3, column 34: this number",
        ),
        (with(node, "{name: t, needs: {cpu: 1, cpu: 2}}"), "the key `cpu` is given twice"),
        (with(node, "{name: t, target: [a]}"), "unknown key `target`"),
        (
            with(node, "{name: t, options: {a: {profit: -9223372036854775808}}}"),
            "testers[0]: the profit",
        ),
        (with("{name: a, capacity: {cpu: 9007199254740992}}", ""), "nodes[0]: the capacity"),
        (
            with(&format!("{{name: a, capacity: {{{many}}}}}"), ""),
            "resources: there are 33; the limit is 32",
        ),
        (
            with("{name: a}, {name: b}", &far) + "links: [{between: [a, b], length: 4000000000}]",
            "shorten the links",
        ),
    ] {
        let error = answer(&text).unwrap_err().to_string();
        assert!(error.contains(message), "{error:?} should say {message:?}");
    }
}
