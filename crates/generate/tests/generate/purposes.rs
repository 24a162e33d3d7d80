use super::{steps_of, suite};

const SESSIONS: &str = "
variables: { token: null, old: null, credit: 0 }
transitions:
  enter: { steps: { http: { method: POST, path: /in }, capture: { token: $.token } }, set: { old: token } }
  earn: { with: { sum: [1, 3] }, when: credit < 3, steps: { http: '/earn/{{ sum }}' }, set: { credit: credit + sum } }
  win: { when: credit == 0, steps: { http: /win }, set: { credit: 9 } }
  use: { when: token != null and credit > 1, steps: { http: '/use/{{ token }}' } }
  stale: { when: old != null, steps: { http: '/use/{{ old }}', expect: { status: 401 } } }
purposes:
  goal: ";

fn paths(purpose: &str) -> Result<String, String> {
    let suite = suite(&format!("{SESSIONS}{purpose}"));
    if let Some(gap) = suite.gaps.first() {
        assert!(gap.proved);
        return Err(gap.reason.clone());
    }
    let steps = steps_of(&suite, "it-goal");
    let paths = steps.iter().map(|step| step["http"].as_str().unwrap_or("/in"));
    Ok(paths.collect::<Vec<_>>().join(" "))
}

#[test]
fn a_later_request_uses_the_very_value_of_an_earlier_reply() {
    let with = |event| paths(&format!("[{{ after: enter, remember: {{ t: token }} }}, {event}]"));
    assert_eq!(
        with("{ eventually: use, where: token == t }").unwrap(),
        "/in /earn/3 /use/{{ token }}"
    );
    assert_eq!(
        with("{ eventually: use, where: token != t }").unwrap(),
        "/in /in /earn/3 /use/{{ token-2 }}"
    );
    assert_eq!(with("{ eventually: stale, where: old == t }").unwrap(), "/in /in /use/{{ token }}");
    assert!(
        with("{ eventually: stale, where: token == t and old == t }")
            .unwrap_err()
            .contains("event 2")
    );
}

#[test]
fn without_and_while_narrow_the_way() {
    assert_eq!(paths("{ eventually: use, without: earn }").unwrap(), "/in /win /use/{{ token }}");
    assert_eq!(
        paths("{ eventually: use, while: credit < 3 }").unwrap(),
        "/in /earn/1 /earn/1 /use/{{ token }}"
    );
    assert!(paths("{ eventually: use, without: [earn, win] }").is_err());
}

#[test]
fn the_nearest_event_is_passed_over_if_the_next_cannot_follow_it() {
    assert_eq!(paths("[{ after: enter }, { next: use }]").unwrap(), "/earn/3 /in /use/{{ token }}");
    assert!(paths("{ next: use }").is_err());
}

#[test]
fn purposes_with_the_same_steps_share_a_test() {
    let suite = suite(&format!("{SESSIONS}{{ after: win }}\n  twin: {{ next: win }}"));
    assert_eq!(suite.tests[0].purposes, ["goal", "twin"]);
}
