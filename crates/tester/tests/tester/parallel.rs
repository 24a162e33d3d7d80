use insitu_model::Verdict::{Error, Inconc};

use crate::servers::*;

#[tokio::test]
async fn parts_pass_values_meet_and_leave_the_cleanup_to_the_last() {
    let (web, rig) = Web::start().await;
    let test = "
        parameters: [{ n: 1 }, { n: 2 }]
        parallel:
          nurse:
            steps:
              - { receive: alarm, expect: { json: { $.id: '{{ n }}' } } }
              - http: { method: POST, path: '/nurse/{{ n }}', json: '{{ alarm }}' }
              - sync: told
              - sync: told
            finally: [{ http: '/nurse-done?delay=20' }]
          doctor:
            steps: [{ sync: told }, { http: /doctor }, { sync: told }]
        steps:
          - { http: { method: POST, path: /alarm, json: { id: '{{ n }}' } }, capture: { made: $.json } }
          - send: { alarm: '{{ made }}' }
        finally: [{ http: /main-done }]";
    rig.passes(test).await;
    let round =
        |n| format!("POST /alarm,POST /nurse/{n},GET /doctor,GET /nurse-done,GET /main-done");
    assert_eq!(web.requests().join(","), format!("{},{}", round(1), round(2)));
    assert_eq!(web.seen()[6]["json"]["id"], 2);
}

#[tokio::test]
async fn a_part_that_fails_gives_the_verdict_and_nobody_waits_for_it() {
    let (_, rig) = Web::start().await;
    let test = "
        timeout: 1h
        parallel:
          nurse: { steps: [{ http: '/?status=500' }, { send: { x: 1 } }, { sync: done }] }
          doctor: { steps: [{ sync: done }] }
        steps: [{ receive: x }]";
    let outcome = rig.fails("nurse, step 1: status", test).await;
    assert_eq!(outcome.failures.len(), 3);
}

#[tokio::test]
async fn no_part_starts_if_another_cannot() {
    let (web, rig) = Web::start().await;
    let test = "
        timeout: 1h
        parallel: { nurse: { steps: [{ http: '/{{ secret.ABSENT }}' }] } }
        steps: [{ http: { method: POST } }]";
    rig.ends(Error, "ABSENT is missing", test).await;
    assert!(web.seen().is_empty());
}

#[tokio::test]
async fn alt_chooses_among_values_and_a_timer() {
    let (_, rig) = Web::start().await;
    let test = |state, timer| {
        format!(
            "
            parallel: {{ nurse: {{ steps: [{{ http: / }}, {{ send: {{ state: {state} }} }}] }} }}
            steps:
              - alt:
                  - {{ receive: state, expect: {{ json: {{ $: done }} }} }}
                  - {{ receive: state, expect: {{ json: {{ $: busy }} }}, verdict: inconc }}
                  - {{ after: {timer}, verdict: fail }}"
        )
    };
    rig.passes(&test("done", "20s")).await;
    rig.ends(Inconc, "branch 2", &test("busy", "20s")).await;
    rig.fails("branch 3", &test("other", "100ms")).await;
}

#[tokio::test]
async fn parts_that_wait_for_each_other_are_inconc() {
    let (_, rig) = Web::start().await;
    let test = "
        timeout: 300ms
        parallel: { nurse: { steps: [{ sync: a }, { sync: b }] } }
        steps: [{ sync: b }, { sync: a }, { http: / }]";
    rig.ends(Inconc, "", test).await;
}
