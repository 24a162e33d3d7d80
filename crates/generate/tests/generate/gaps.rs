use insitu_generate::Subject;

use super::suite;

/// Each gap's name and state, and whether it is proved.
fn gaps(model: &str) -> Vec<(String, bool)> {
    let gaps = suite(model).gaps.into_iter().map(|gap| {
        let (Subject::Transition(name) | Subject::Purpose(name)) = gap.subject;
        (gap.from.map_or(name.clone(), |state| format!("{name} from {state}")), gap.proved)
    });
    gaps.collect()
}

const COUNTER: &str = "
states: [low, high, lost]
variables: { n: 0, requests: 0 }
bound: 2000
transitions:
  up: { from: low, when: LIMIT, steps: { http: /up }, set: { n: n + 1, requests: requests + 1 } }
  idle: { steps: { http: /idle }, set: { requests: requests + 1 } }
  rise: { from: low, to: high, when: n == 3, steps: { http: /rise } }
  zero: { from: [low, high], when: n == 0, steps: { http: /zero } }
  minus: { when: n < 0, steps: { http: /minus } }
  stray: { from: lost, steps: { http: /stray } }
purposes:
  back: [{ after: rise }, { eventually: up }]
";

#[test]
fn an_ended_search_is_a_proof_although_a_counter_that_no_guard_reads_has_no_end() {
    let all = ["zero from high", "minus", "stray", "back"].map(|name| (name.to_owned(), true));
    assert_eq!(gaps(&COUNTER.replace("LIMIT", "n < 5")), all);
}

#[test]
fn a_search_that_meets_its_bound_proves_nothing() {
    let endless = COUNTER.replace("LIMIT", "true");
    let proved: Vec<_> = gaps(&endless).into_iter().map(|(_, proved)| proved).collect();
    assert_eq!(proved, [false, false, true, false]);
    assert!(suite(&endless).gaps[0].reason.contains("bound of 2000 tries"));
}

#[test]
fn a_higher_bound_finds_what_lies_deep_among_many_variables() {
    let model = |bound: u32| {
        format!(
            "
variables: {{ n: {{ a: 0, b: 0, c: 0, d: 0, e: 0, f: 0 }} }}
bound: {bound}
transitions:
  up: {{ with: {{ k: [a, b, c, d, e, f] }}, when: 'n[k] < 99', steps: {{ http: '/{{{{ k }}}}' }}, set: {{ 'n[k]': 'n[k] + 1' }} }}
  far: {{ when: n.d == 60, steps: {{ http: /far }} }}"
        )
    };
    assert_eq!(gaps(&model(100)), [("far".into(), false)]);
    assert_eq!(gaps(&model(60_000)), []);
}

#[test]
fn a_number_that_overflows_is_no_proof() {
    let model = "
variables: { n: 1 }
transitions:
  double: { steps: { http: /double }, set: { n: n * 2 } }
  odd: { when: n == 3, steps: { http: /odd } }";
    assert_eq!(gaps(model), [("odd".into(), false)]);
}
