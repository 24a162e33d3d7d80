use super::{suite, try_suite};

const SOUND: &str = "
states: [shut, open]
variables: { n: 0, token: null, stock: { pen: 1, ink: 2 } }
observe: look
transitions:
  enter:
    from: shut
    to: open
    steps: { http: { method: POST, path: /in }, capture: { token: $.token } }
  take:
    from: open
    with: { item: [pen, ink] }
    let: { left: 'stock[item] - 1' }
    when: left >= 0
    steps: { http: { method: POST, path: '/{{ token }}/{{ item }}' }, expect: { body: '{{ left }}' } }
    set: { 'stock[item]': left, n: n + 1 }
  look: { steps: { http: /look } }
purposes:
  twice:
    - { after: take, remember: { first: item } }
    - { next: take, where: item == first }
";

#[test]
fn each_mistake_is_shown_with_its_line_and_cause() {
    assert_eq!(suite(SOUND).gaps, []);
    let deep = format!("{}1{} > 0", "(".repeat(5000), ")".repeat(5000));
    let long = format!("{}1 > 0", "n + ".repeat(5000));
    let many = format!("[{}]", "pen, ".repeat(257));
    for (old, new, line, words) in [
        ("[shut, open]", "[shut, open, shut]", 2, "listed twice"),
        ("n: 0,", "n: 0, my-count: 0,", 3, "cannot name a value"),
        ("n: 0,", "n: 0, state: 0,", 3, "already names"),
        ("n: 0,", "n: '{{ other }}',", 3, "cannot hold"),
        ("observe: look", "observe: lok", 4, "did you mean `look`"),
        ("observe: look", "observe: take", 4, "does more than look"),
        ("observe: look", "bound: 0", 4, "out of range"),
        ("observe: look", "never_reaches: nobody", 4, "no component is named"),
        ("to: open", "to: opn", 8, "did you mean `open`"),
        ("from: shut", "form: shut", 7, "did you mean `from`"),
        ("{ token: $.token }", "{ stock: $.token }", 9, "no variable of one value"),
        ("[pen, ink]", "[]", 12, "no value to choose"),
        ("[pen, ink]", &many, 12, "more than 256"),
        (
            "[pen, ink]",
            "[pen, nib]",
            14,
            "has no key `nib`, on the way: the start → enter → take (item: nib)",
        ),
        ("stock[item] - 1", "stock - 1", 13, "is a table"),
        ("stock[item] - 1", "stock.pin - 1", 13, "did you mean `pen`"),
        ("left >= 0", "", 14, "has no value"),
        ("left >= 0", "lefy >= 0", 14, "did you mean `left`"),
        ("left >= 0", "left = 0", 14, "compare with `==`"),
        ("left >= 0", "left >= 0 && n < 3", 14, "write `and`"),
        ("left >= 0", "0 <= left <= 1", 14, "follows a complete expression"),
        ("left >= 0", "(left >= 0", 14, "`)` is missing"),
        ("left >= 0", "left >= 0.5", 14, "no whole number"),
        ("left >= 0", "left", 14, "where true or false should be"),
        ("left >= 0", "left / n > 0", 14, "divides by 0"),
        ("left >= 0", "token > 3", 14, "found a captured value"),
        ("left >= 0", "token == 'abc'", 14, "found a captured value"),
        ("left >= 0", "state != 'opn'", 14, "did you mean `open`"),
        ("left >= 0", "n != '0'", 14, "compares a number with text"),
        ("left >= 0", "item == 1", 14, "compares text with a number"),
        ("item == first", "state == 'opn'", 21, "no state is named `opn`"),
        ("left >= 0", &deep, 14, "nested 32 deep"),
        ("left >= 0", &long, 14, "1000 parts"),
        ("{{ item }}", "{{ itme }}", 15, "did you mean `item`"),
        ("{ body: '{{ left }}' }", "{ status: 20 }", 15, "not an HTTP status"),
        ("{ body: '{{ left }}' }", "{ status: '{{ left }}' }", 10, "not an HTTP status"),
        ("n: n + 1", "m: n + 1", 16, "nothing is named `m`"),
        ("n: n + 1", "state: n", 16, "only `to`"),
        ("n: n + 1", "left: n", 16, "is no variable"),
        ("n: n + 1", "n: done", 16, "the text would be \"'done'\""),
        ("http: /look", "wait: 1s", 17, "talks to a component"),
        ("http: /look", "http: '/{{ token }}'", 17, "add `when: token != null`"),
        ("after: take", "after: tkae", 20, "did you mean `take`"),
        ("after: take", "after: take, next: look", 20, "exactly one"),
        ("item == first", "item == second", 21, "nothing is named `second`"),
        ("where: item == first", "without: look", 21, "no meaning"),
    ] {
        let faults = try_suite(&SOUND.replacen(old, new, 1), None).expect_err(words);
        let said = faults[0].to_string();
        assert!(
            said.contains(words) && faults[0].position.unwrap().line == line,
            "{words}: {said}"
        );
    }
}

#[test]
fn expect_cannot_read_what_its_own_step_is_about_to_capture() {
    let model = "
variables: { kept: null }
transitions:
  get: { steps: { http: /, expect: { body: '{{ kept }}' }, capture: { id: $.id } }, set: { kept: id } }";
    let direct = model.replace("{ id: $.id } }, set: { kept: id }", "{ kept: $.id } }");
    for model in [model, &direct] {
        assert!(try_suite(model, None).unwrap_err()[0].cause.contains("still to come"));
    }
    suite(
        &direct
            .replace("{{ kept }}", "{{ old }}")
            .replace("get: {", "get: { let: { old: kept },")
            .replace("null", "a"),
    );
}

#[test]
fn what_can_be_a_number_or_text_can_be_compared_with_both() {
    let model = "
states: [up]
variables: { later: 0, last: 0 }
transitions:
  keep: { steps: { http: /keep }, set: { later: last } }
  ask: { with: { n: [1, many] }, when: n != '1', steps: { http: '/{{ n }}' }, set: { last: n } }
  look: { when: later == 'many' and state == 'up', steps: { http: /look } }";
    assert_eq!(suite(model).gaps, []);
}
