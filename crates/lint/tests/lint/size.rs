//! Tests with very many paths, and what is said at each bound.

use insitu_model::Rule;

use super::findings_of;

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

fn rules_of(keys: &str) -> Vec<Rule> {
    let findings = findings_of(&format!("tests: {{ t: {{ covers: web, {keys} }} }}"));
    findings.into_iter().map(|finding| finding.rule).collect()
}

const CHOICE: &str = "{ http: /, alt: [{ expect: { status: 200 } }, { expect: { status: 404 } }] }";

#[test]
fn paths_are_not_tried_one_by_one() {
    let steps = list(500, |_| CHOICE.into());
    assert_eq!(rules_of(&format!("steps: [{steps}]")), []);
}

#[test]
fn independent_choices_of_many_parts_are_searched_in_full() {
    let test = |last| {
        let parts = list(64, |part| {
            let go = "{ alt: [{ receive: go }, { after: 5s, verdict: fail }] }";
            format!("p{part}: {{ steps: [{go}, {CHOICE}, {{ send: {{ done: 1 }} }}] }}")
        });
        let all_done = list(last, |_| "{ receive: done }".into());
        format!(
            "parallel: {{ {parts} }}, steps: [{{ http: / }}, {{ send: {{ go: 1 }} }}, {all_done}]"
        )
    };
    assert_eq!(rules_of(&test(64)), []);
    assert_eq!(rules_of(&test(65)), [Rule::Deadlock]);
}

#[test]
fn the_search_says_so_at_its_bound() {
    let parts = list(24, |part| {
        let other = (part + 1) % 24;
        format!(
            "p{part}: {{ steps: [{{ http: / }}, {{ alt: [{{ receive: v{other} }}, {{ after: 1s, verdict: none }}] }}, {{ send: {{ v{part}: 1 }} }}] }}"
        )
    });
    let findings =
        findings_of(&format!("tests: {{ t: {{ covers: web, parallel: {{ {parts} }} }} }}"));
    let [only] = &findings[..] else { panic!("{findings:#?}") };
    assert_eq!(only.rule, Rule::ReviewLimit);
    assert!(only.message.contains("20000 states"), "{}", only.message);
}

#[test]
fn each_other_bound_is_reported() {
    let branches = list(300, |n| format!("{{ expect: {{ body: '{n}' }} }}"));
    assert_eq!(rules_of(&format!("steps: {{ http: /, alt: [{branches}] }}")), [Rule::ReviewLimit]);

    let (rows, body) = (list(300, |n| format!("{{ n: {n} }}")), "x".repeat(500_000));
    let steps = format!("{{ http: {{ path: '/{{{{ n }}}}', body: {body} }} }}");
    let table = format!("parameters: [{rows}], steps: [{steps}]");
    assert_eq!(rules_of(&table), [Rule::ReviewLimit]);

    let rules = rules_of(&format!("steps: [{}]", list(1200, |_| "{ http: '/{{ id }}' }".into())));
    assert_eq!(rules.iter().filter(|rule| **rule == Rule::UndefinedVariable).count(), 1000);
    assert!(rules.contains(&Rule::ReviewLimit));
}

#[test]
fn one_contradiction_is_found_among_many_claims_about_a_reply() {
    let test = |name: &str, matcher: String| {
        format!(
            "{name}: {{ covers: web, steps: {{ http: /, expect: {{ json: {{ $.n: {matcher} }} }} }} }}"
        )
    };
    let tests = list(300, |n| test(&format!("t{n}"), format!("{{ not: {n} }}")));
    let findings = findings_of(&format!("tests: {{ {tests}, {} }}", test("exact", "250".into())));
    let [only] = &findings[..] else { panic!("{findings:#?}") };
    assert!(only.test.as_deref() == Some("exact") && only.message.contains("`t250`"), "{only:?}");
}
