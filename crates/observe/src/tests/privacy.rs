//! No value gets into a baseline or a report, and memory is bounded.

use serde_json::{Value, json};

use super::{Request, collect, compare, ok, run};
use crate::{CollectorTerms, Status};

const USERS: [&str; 6] = ["alice", "bruno", "chiara", "dmitri", "elif", "farah"];

fn failing(request: Request) -> Request {
    Request { status: Status::http(500), ..request }
}

#[test]
fn a_failing_route_is_named_with_its_ids_folded() {
    let user = |n: usize| USERS[n % USERS.len()];
    let word =
        |n: usize| String::from_iter([n % 26, n / 26 % 26].map(|it| (b'a' + it as u8) as char));
    let cases: [(&str, &dyn Fn(usize) -> Request); 9] = [
        ("/users/{id}/orders", &|n| {
            ok(format!("/users/{}%40example.org/orders", user(n)), json!([]))
        }),
        ("/users/{id}", &|n| ok(format!("/users/{}", user(n)), json!({ "age": n }))),
        ("/users/{id}", &|n| {
            ok(format!("/users/{}{}", user(n), ["", "7"][n % 2]), json!({ "age": n }))
        }),
        ("/v1/profile/{id}", &|_| {
            ok("/v1/profile/alice", json!({ "owner": { "login": "alice" } }))
        }),
        ("/u/{id}", &|_| ok("/u/alice.json", json!({ "login": "alice" }))),
        ("/wiki/{id}", &|n| Request {
            json: None,
            ..ok(format!("/wiki/{}", word(n)), Value::Null)
        }),
        ("/{id}", &|n| ok(format!("/{}", word(n)), json!({ "url": "x" }))),
        ("/repos/{id}/{id}", &|n| {
            ok(format!("/repos/{}/{}", user(n), word(n % 4)), json!({ "name": word(n % 4) }))
        }),
        ("/orders/search", &|_| ok("/orders/search", json!({ "type": "search" }))),
    ];
    for (route, request) in cases {
        let reason = compare(request, |n| failing(request(n))).reason.unwrap();
        assert!(reason.starts_with(&format!("GET {route}: more errors")), "{route}: {reason}");
    }
}

#[test]
fn routes_beside_ids_and_routes_with_like_replies_stay_apart() {
    let paths =
        ["/api/users/alice", "/api/users/bruno", "/api/users/search", "/api/cart", "/api/stock"];
    let request = |n: usize| {
        ok(paths[n % 5], if n % 5 == 2 { json!({ "hits": 0 }) } else { json!({ "id": n }) })
    };
    for (faulty, route) in [(2, "/api/users/search"), (3, "/api/cart"), (0, "/api/users/{id}")] {
        let outcome =
            compare(request, |n| if n % 5 == faulty { failing(request(n)) } else { request(n) });
        let named: Vec<_> = outcome.failures.into_iter().map(|failure| failure.request).collect();
        assert_eq!(named, [format!("GET {route}")]);
    }
}

#[test]
fn a_baseline_has_no_path_no_value_and_no_key_that_is_a_value() {
    let request = |n: usize| {
        let user = USERS[n % USERS.len()];
        let everybody = |value: Value| Value::from_iter(USERS.map(|user| (user, value.clone())));
        let json = json!({
            "owner": user,
            "by_mail": { "alice@example.org": 1, "total": 1 },
            "by_id": { "6f1c2a7e-8b1d-4c6e-9a3f-0d2e5b7c9a11": { "seen": true }, "40417": { "seen": true } },
            "by_name": { user: 3 },
            "team": everybody(json!({ "level": 1 })),
            "numbered": { "user1": 1, "user2": 1, "user3": 1 },
            "mixed": { "count": 1, user: [1] },
        });
        ok("/alice/dashboard", json)
    };
    let stored = serde_json::to_string(&run((0..500).map(request), None).next.unwrap()).unwrap();
    for value in USERS.iter().chain(&["example", "6f1c", "\"40417", "user1", "dashboard"]) {
        assert!(!stored.contains(value), "{value} is in {stored}");
    }
    let outcome = compare(request, |n| {
        let mut changed = request(n);
        changed.json.as_mut().unwrap()["team"] = json!({ "gita": { "level": "1" } });
        changed
    });
    assert!(outcome.reason.unwrap().contains("$.team.*.level has another type"));
}

#[test]
fn endless_paths_and_keys_take_bounded_room_and_hide_no_route() {
    let word =
        |n: usize| String::from_iter(n.to_string().bytes().map(|digit| (digit + 56) as char));
    let request = |n: usize| match n % 3 {
        0 => Request { status: Status::http(404), ..ok(format!("/{}/x", word(n)), Value::Null) },
        1 => ok(format!("/u/{}/{}", word(n % 500), word(n)), json!({ word(n): { word(n): 1 } })),
        _ => ok("/orders", json!({ "id": 1 })),
    };
    let traffic = collect(CollectorTerms::default(), (0..120_000).map(request));
    assert!(serde_json::to_vec(&traffic).unwrap().len() < 16 << 20);
    assert!(traffic.paths.len() <= 4096 && traffic.samples.len() == 100_000);
    let baseline = crate::judge(&[traffic], None, Default::default()).next.unwrap();
    assert!(serde_json::to_vec(&baseline).unwrap().len() < 1 << 20);
    let outcome = run((0..100).map(|_| ok("/orders", json!({}))), Some(&baseline)).outcome;
    assert!(outcome.reason.unwrap().contains("$.id is lost"));
}
