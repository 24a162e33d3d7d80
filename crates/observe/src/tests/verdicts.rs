//! Each kind of worsening, beside a change that is none.

use insitu_model::{Outcome, RunId, Template, Verdict};
use serde_json::{Value, json};

use super::{Request, collect, compare, ok, run};
use crate::{CollectorTerms, Status, judge};

#[track_caller]
fn assert_is(outcome: Outcome, verdict: Verdict, words: &str) {
    let reason = outcome.reason.unwrap();
    assert!(outcome.verdict == verdict && reason.contains(words), "{}: {reason}", outcome.verdict);
}

fn order(n: usize) -> Request {
    let items = Vec::from_iter((0..n % 3).map(|_| json!({ "sku": "a", "price": 1.5 })));
    let mut json = json!({ "id": n, "currency": "EUR", "items": items, "note": null });
    if n.is_multiple_of(4) {
        (json["coupon"], json["note"]) = ("x".into(), "gift".into());
    }
    ok(format!("/orders/{n}"), json)
}

fn edited(edit: impl Fn(usize, &mut Value)) -> Outcome {
    compare(order, |n| {
        let mut request = order(n);
        edit(n, request.json.as_mut().unwrap());
        request
    })
}

fn remove(json: &mut Value, key: &str) {
    json.as_object_mut().unwrap().remove(key);
}

fn answered(status: impl Fn(usize) -> Option<Status>) -> Outcome {
    compare(order, |n| Request { status: status(n).unwrap_or(Status::http(200)), ..order(n) })
}

#[test]
fn a_lost_or_retyped_field_fails_and_a_new_or_emptier_one_passes() {
    let fails = |outcome, words| assert_is(outcome, Verdict::Fail, words);
    fails(
        edited(|_, it| remove(it, "currency")),
        "GET /orders/{id}: $.currency is lost (now present in 0% of 500 replies; before present in 100% of 500 replies)",
    );
    fails(edited(|n, it| remove(it, if n % 4 == 1 { "id" } else { "" })), "$.id is lost");
    fails(edited(|_, it| remove(it, "coupon")), "$.coupon is lost");
    fails(edited(|n, it| it["id"] = n.to_string().into()), "$.id has another type (now string");
    fails(edited(|_, it| it["currency"] = Value::Null), "$.currency has another type (now null");
    fails(edited(|_, it| it["items"] = json!([{ "sku": "a" }])), "$.items[*].price is lost");
    fails(
        compare(order, |n| Request { json: None, ..order(n) }),
        "$ has another type (now not JSON",
    );

    let passes = |outcome| assert_is(outcome, Verdict::Pass, "500 requests on 1 route");
    passes(edited(|_, it| it["added"] = true.into()));
    passes(edited(|_, it| (it["items"], it["note"]) = (json!([]), Value::Null)));
    passes(edited(|n, it| remove(it, if n % 8 == 0 { "coupon" } else { "" })));
    // One job is polled, and has an error for a while.
    let job =
        |n| ok("/job", if n < 250 { json!({ "id": 1, "error": "x" }) } else { json!({ "id": 1 }) });
    passes(compare(job, job));
}

#[test]
fn statuses_that_stay_worse_fail_and_a_spell_of_errors_decides_nothing() {
    let each = |step: usize, status| answered(move |n| n.is_multiple_of(step).then_some(status));
    let fails = |outcome, words| assert_is(outcome, Verdict::Fail, words);
    fails(
        each(20, Status::http(503)),
        "more errors (now 5.0% of 500 requests: 25 × 503; before 0.0% of 500 requests)",
    );
    fails(each(20, Status::grpc(13)), "25 × INTERNAL");
    fails(each(20, Status::BROKEN_OFF), "25 × broken off");
    fails(each(4, Status::http(404)), "more rejections");
    fails(each(1, Status::http(302)), "another status");
    fails(answered(|n| (n > 750).then_some(Status::http(502))), "more errors");
    let hangs = |millis| {
        compare(order, move |n| match n % 10 {
            0 => Request { status: Status::UNANSWERED, millis, ..order(n) },
            _ => order(n),
        })
    };
    fails(hangs(2000.0), "50 × no reply");

    assert_is(hangs(5.0), Verdict::Pass, "450 requests");
    assert_is(each(20, Status::grpc(5)), Verdict::Pass, "no worse");
    assert_is(each(2, Status::http(304)), Verdict::Pass, "no worse");
    let spell = answered(|n| (600..640).contains(&n).then_some(Status::http(503)));
    assert_is(spell, Verdict::None, "a part of the time");
}

#[test]
fn what_is_spread_over_small_routes_fails_and_another_mix_of_routes_does_not() {
    let name = |n: usize| format!("/{}{}", ["a", "b", "c"][n % 3], n % 20);
    let small = |n| ok(name(n), json!({ name(n).split_off(1): 1 }));
    let faulty =
        |n| Request { status: Status::http(if n % 13 == 0 { 500 } else { 200 }), ..small(n) };
    assert_is(compare(small, faulty), Verdict::Fail, "all routes: more errors");
    let slow = |n| Request { millis: 25.0, ..small(n) };
    assert_is(compare(small, slow), Verdict::Fail, "all routes: slower");

    let report = |n: usize| Request {
        status: Status::http(if n.is_multiple_of(3) { 500 } else { 200 }),
        millis: 300.0,
        ..ok("/report", json!({}))
    };
    let mix =
        |step: usize| move |n: usize| if n.is_multiple_of(step) { report(n) } else { order(n / 2) };
    assert_is(compare(mix(20), mix(2)), Verdict::Pass, "2 routes");
}

#[test]
fn without_a_baseline_or_enough_traffic_nothing_is_decided() {
    let first = run((0..500).map(order), None);
    assert!(first.lacks_baseline);
    assert_is(first.outcome, Verdict::None, "no baseline");
    let failing = |n| Request { status: Status::http(500), ..order(n) };
    let few = run((0..30).map(failing), first.next.as_ref());
    assert!(few.next.is_none() && run((0..500).map(failing), None).next.is_none());
    assert_is(few.outcome, Verdict::None, "too little traffic");
    assert_is(compare(order, |_| ok("/new", json!({}))), Verdict::None, "only 0 of 500");

    let terms = CollectorTerms { ready: Some("/health".into()), ..CollectorTerms::default() };
    let checks = collect(terms, (0..500).map(|_| ok("/health", json!({}))));
    assert_is(judge(&[checks], None, RunId(1)).outcome, Verdict::None, "0 of 0 requests");
}

#[test]
fn a_route_that_is_quiet_in_one_passing_run_keeps_its_baseline() {
    let both =
        |n: usize| if n.is_multiple_of(2) { order(n) } else { ok("/stock", json!({ "left": 1 })) };
    let first = run((0..500).map(both), None).next;
    let second = run((0..500).map(order), first.as_ref()).next;
    let third = run((0..500).map(|_| ok("/stock", json!({ "right": 1 }))), second.as_ref());
    assert_is(third.outcome, Verdict::Fail, "GET /stock: $.left is lost");
}

#[test]
fn replicas_count_together_and_a_declared_route_is_taken_as_it_stands() {
    let route = "/{team}/board".parse::<Template>().unwrap().try_into().unwrap();
    let terms = CollectorTerms { base_path: "/app".into(), routes: vec![route], ready: None };
    let gate = |team: &str, json: Value| {
        collect(terms.clone(), (0..100).map(|_| ok(format!("/app/{team}/board"), json.clone())))
    };
    let sound = || gate("red", json!({ "cards": 1 }));
    let baseline = judge(&[sound()], None, RunId(1)).next;
    let replicas = [sound(), sound(), gate("blue", json!({ "cards": "1" }))];
    let outcome = judge(&replicas, baseline.as_ref(), RunId(2)).outcome;
    assert_is(outcome, Verdict::Fail, "GET /{team}/board: $.cards has another type");
}
