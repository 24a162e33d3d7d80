//! Polling, `alt`, `finally`, tables, retries, latency and stopping.

use futures_util::future::join_all;
use insitu_model::Verdict::{self, Fail, Inconc, Pass};

use crate::{rig::*, servers::*};

#[tokio::test]
async fn eventually_polls_and_reports_the_last_reply() {
    let (web, rig) = Web::start().await;
    let outcome = rig.passes("- { http: '/?fail_first=3', eventually: 20s }").await;
    assert_eq!((web.seen().len(), outcome.checks, outcome.failures.len()), (4, 1, 0));
    rig.fails("expected 2xx, got 503", "- { http: '/?status=503', eventually: 2s }").await;
}

#[tokio::test]
async fn alt_chooses_by_the_reply_to_one_request() {
    let (web, rig) = Web::start().await;
    let test = |query: &str, timer: &str| {
        format!(
            "
            - http: {{ method: POST, path: '/order?{query}' }}
              alt:
                - expect: {{ status: 201 }}
                  capture: {{ method: $.method }}
                  then: [{{ http: '/then/{{{{ method }}}}' }}]
                - {{ expect: {{ status: 503 }}, verdict: inconc, reason: out of stock }}
                - {{ after: {timer}, verdict: fail }}"
        )
    };
    rig.passes(&test("status=201", "20s")).await;
    rig.ends(Inconc, "step 1, branch 2: out of stock", &test("status=503", "20s")).await;
    rig.fails("expected 201, got 200", &test("", "20s")).await;
    assert_eq!(web.requests(), ["POST /order", "GET /then/POST", "POST /order", "POST /order"]);
    rig.fails("branch 3: nothing that was expected came within 50ms", &test("hang", "50ms")).await;
}

#[tokio::test]
async fn an_else_branch_takes_any_reply_but_calls_no_error_a_pass() {
    let (_, rig) = Web::start().await;
    let test = |verdict| {
        format!(
            "- {{ http: '/?status=500', alt: [{{ expect: {{ status: 200 }} }}, {{ verdict: {verdict} }}] }}"
        )
    };
    rig.ends(Inconc, "branch 2", &test("inconc")).await;
    rig.ends(Verdict::None, "no step checked anything", &test("none")).await;
    rig.fails("got 500", &test("pass")).await;
}

#[tokio::test]
async fn alt_takes_the_first_branch_to_match() {
    let (_, rig) = Web::start().await;
    let test = "
        - alt:
            - { http: '/?hang', verdict: fail }
            - { http: '/?fail_first=2', verdict: inconc }
            - { after: 20s, verdict: fail }";
    rig.ends(Inconc, "branch 2", test).await;
}

#[tokio::test]
async fn a_timer_passes_only_on_evidence_of_absence() {
    let (_, rig) = Web::start().await;
    let test = |path| {
        format!(
            "
            - alt:
                - {{ http: '{path}', expect: {{ body: paged }}, verdict: fail }}
                - {{ after: 2s, verdict: pass }}"
        )
    };
    let port = Port::reserve();
    let down = Rig::at(format!("127.0.0.1:{}", port.number));
    let tests = ["/?body=quiet", "/?body=paged", "/?status=500", "/?hang"].map(test);
    let polled = "
        - http: /?hang
          eventually: 20s
          alt: [{ expect: { body: paged }, verdict: fail }, { after: 50ms, verdict: pass }]";
    tokio::join!(
        rig.fails("no reply", polled),
        rig.passes(&tests[0]),
        rig.fails("branch 1", &tests[1]),
        rig.fails("got 500", &tests[2]),
        rig.fails("no reply", &tests[3]),
        down.fails("cannot connect", &tests[0]),
    );
}

#[tokio::test]
async fn a_timer_does_not_pass_on_a_reply_that_may_show_the_event() {
    let (_, rig) = Web::start().await;
    let test = |query: &str, keys: &str| {
        format!(
            "- alt: [{{ http: '/?{query}', {keys}, verdict: fail }}, {{ after: 3s, verdict: pass }}]"
        )
    };
    let paged = "expect: { status: 200, json: { $.paged: true } }";
    let shared = "
        - http: /?status=201
          eventually: 20s
          alt:
            - { expect: { status: 202 }, verdict: fail }
            - { expect: { status: 201, within: 1ms, body: { regex: . } }, verdict: fail }
            - { after: 3s, verdict: pass }";
    let failing = [
        ("branch 1: capture id", test("", "expect: { status: 200 }, capture: { id: $.gone }")),
        ("time: expected within", test("delay=20", "expect: { status: 200, within: 1ms }")),
        ("time: expected within", shared.replace("?status", "?delay=20&status")),
        // Only the first reply shows the event.
        ("time: expected", test("delay=20&fail_first=1", "expect: { status: 500, within: 1ms }")),
        ("expected JSON", test("body=paged", paged)),
        ("got 401", test("status=401", paged)),
        ("got 429", test("status=429", paged)),
    ];
    let passing = ["", "status=404&body=no", "status=410"].map(|query| test(query, paged));
    tokio::join!(
        join_all(failing.iter().map(|(why, test)| rig.fails(why, test))),
        join_all(passing.iter().map(|test| rig.passes(test))),
    );
}

#[tokio::test]
async fn a_capture_that_misses_does_not_choose_the_next_branch() {
    let (_, rig) = Web::start().await;
    let test = "
        - http: /
          alt: [{ expect: { status: 200 }, capture: { id: $.gone } }, { expect: { status: 2xx } }]";
    rig.fails("branch 1: capture id", test).await;
}

#[tokio::test]
async fn finally_runs_after_a_failure_with_what_was_captured() {
    let (web, rig) = Web::start().await;
    let test = "
        steps:
          - { http: { method: POST, path: '/make?body=7' }, capture: { id: body }, expect: { status: 201 } }
          - { http: /never, capture: { other: body } }
        finally:
          - http: { method: DELETE, path: '/{{ other }}' }
          - http: '/broken?status=500'
          - http: { method: DELETE, path: '/{{ id }}' }";
    let outcome = rig.fails("step 1", test).await;
    assert_eq!(web.requests(), ["POST /make", "GET /broken", "DELETE /7"]);
    assert_eq!(outcome.failures[1].step, "finally 2");
    rig.fails("finally 1", "steps: [{ http: / }]\nfinally: [{ http: '/?status=500' }]").await;
}

#[tokio::test]
async fn finally_leaves_out_what_a_branch_did_not_capture_and_counts_no_check_for_it() {
    let (web, rig) = Web::start().await;
    for (verdict, expected) in [("pass", Verdict::Pass), ("none", Verdict::None)] {
        let test = "
        steps:
          - http: '/make?status=404'
            alt: [{ expect: { status: 201 }, capture: { id: body } }, { expect: { status: 404 }, verdict: IT }]
        finally:
          - { http: { method: DELETE, path: '/{{ id }}' }, expect: { status: 200 } }
          - { http: /list, expect: { body: { not: '{{ id }}' } } }
          - { http: '/a?hang', alt: [{ expect: { body: '{{ id }}' }, verdict: fail }, { after: 10ms, verdict: pass }] }";
        assert_eq!(rig.run(&test.replace("IT", verdict)).await.verdict, expected);
    }
    assert_eq!(web.requests(), ["GET /make", "GET /make"]);
}

#[tokio::test]
async fn finally_has_time_of_its_own() {
    let (web, rig) = Web::start().await;
    rig.fails("step 1", "timeout: 2s\nsteps: [{ http: '/a?hang' }]\nfinally: [{ http: /b }]").await;
    assert_eq!(web.requests(), ["GET /a", "GET /b"]);
}

#[tokio::test]
async fn each_row_is_a_case_and_a_failing_row_stops_no_other() {
    let (web, rig) = Web::start().await;
    let test = "
        parameters:
          - { id: a, code: 200 }
          - { id: b, code: 404 }
          - { id: c, code: 200 }
        steps:
          - http: '/{{ id }}?header=set-cookie:seen=1'
            expect: { status: '{{ code }}', json: { $.headers.cookie: { exists: false } } }";
    let outcome = rig.fails("row 2, step 1: status: expected 404, got 200", test).await;
    let cases: Vec<_> =
        outcome.cases.iter().map(|case| (case.name.as_str(), case.verdict)).collect();
    let expected = [
        ("row 1 (id=a, code=200)", Pass),
        ("row 2 (id=b, code=404)", Fail),
        ("row 3 (id=c, code=200)", Pass),
    ];
    assert_eq!(cases, expected);
    assert_eq!(web.seen().len(), 3);
}

#[tokio::test]
async fn a_pass_after_a_retry_is_flaky() {
    let (web, rig) = Web::start().await;
    let test = |path| format!("retries: 2\nsteps: [{{ http: '{path}' }}]");
    assert!(!rig.passes(&test("/")).await.flaky);
    assert!(rig.ends(Pass, "passed on try 3, after step 1", &test("/?fail_first=2")).await.flaky);
    assert!(!rig.fails("got 500", &test("/?fail_first=3")).await.flaky);
    assert_eq!(web.seen().len(), 1 + 3 + 3);
}

#[tokio::test]
async fn latency_is_held_against_limits_and_the_last_passing_version() {
    let (web, mut rig) = Web::start().await;
    let test = |limits| format!("- {{ http: '/?delay=5', repeat: 10, latency: {limits} }}");
    rig.fails("p95 of 10 requests: expected within 2ms", &test("{ p95: 2ms }")).await;
    let measures = rig.passes(&test("{ max: 20s, regression: 25% }")).await.measures;
    assert_eq!(web.seen().len(), 20);
    let (name, p95) = measures.into_iter().next().unwrap();
    assert!(p95 >= 5.0);
    rig.baseline = [(name.clone(), 2.0)].into();
    rig.fails("25% above the 2.00ms of the last passing version", &test("{ regression: 25% }"))
        .await;
    rig.baseline = [(name, 20_000.0)].into();
    assert_eq!(rig.passes(&test("{ regression: 25% }")).await.checks, 11);
}

#[tokio::test]
async fn a_stopped_test_is_inconc_and_sends_no_more() {
    let (web, rig) = Web::start().await;
    let stop = async {
        while web.seen().len() < 2 {
            tokio::task::yield_now().await;
        }
        rig.stop.cancel();
    };
    let test = "timeout: 1h\nsteps: [{ http: /a }, { http: '/b?hang' }]\nfinally: [{ http: /c }]";
    tokio::join!(stop, rig.ends(Inconc, "stopped", test));
    assert_eq!(web.requests(), ["GET /a", "GET /b"]);
}

#[tokio::test]
async fn a_wait_past_the_timeout_is_no_fault_of_the_system() {
    let (_, rig) = Web::start().await;
    rig.ends(Inconc, "this wait", "- http: /\n- wait: 1h").await;
    rig.passes("- wait: 1ms\n- http: /").await;
}
