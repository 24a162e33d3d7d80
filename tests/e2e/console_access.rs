//! Who gets into the console, and what a session opens.

use ureq::http::{Request, Response};

use crate::support::{Api, World, assert_mentions, get, http};

fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let client = http();
    let request = client.configure_request(request.body(body).unwrap()).max_redirects(0).build();
    client.run(request).unwrap().map(|mut body| body.read_to_string().unwrap())
}

#[test]
fn a_link_works_once_and_its_session_opens_only_the_consoles_own_pages() {
    let mut world = World::new();
    assert_mentions(world.insitu("console").exits(2).stderr, &["needs a running coordinator"]);
    let mut coordinator = world.coordinator();
    let _agent = world.agent("only", "");
    let url = coordinator.url.clone();
    for path in
        ["/", "/console/nodes", "/console/runs/1", "/console/sign-in?code=guess", "/metrics"]
    {
        assert_eq!(get(&format!("{url}{path}")).0, 401, "{path}");
    }
    let link = world.insitu("console").exits(0).stdout;
    let signed_in = send("GET", link.trim(), &[], "");
    let set_cookie = signed_in.headers()["set-cookie"].to_str().unwrap();
    assert_mentions(set_cookie, &["HttpOnly", "SameSite=Lax", "Path=/console"]);
    assert_eq!(get(link.trim()).0, 401);

    let cookie = ("cookie", set_cookie.split(';').next().unwrap());
    let status = |method, path: &str, extra: &[(&str, &str)]| {
        let form = if method == "POST" { "node=only&drained=true" } else { "" };
        send(method, &format!("{url}{path}"), &[&[cookie], extra].concat(), form).status()
    };
    let page = send("GET", &format!("{url}/console/nodes"), &[cookie], "");
    assert_mentions(page.body(), &["only", "online"]);
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert_mentions(policy, &["default-src 'none'", "frame-ancestors 'none'"]);
    assert_eq!(status("GET", "/api/v1/nodes", &[]), 401);
    assert_eq!(status("GET", "/console/nodes", &[("host", "elsewhere.example")]), 403);
    for from in [
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
        ("x", "y"),
    ] {
        assert_eq!(status("POST", "/console/drain", &[from]), 403, "{from:?}");
    }
    assert_eq!(Api::of(&world).read("/nodes")[0]["drained"], false);
    assert_eq!(status("POST", "/console/drain", &[("origin", &url)]), 303);

    coordinator.kill();
    let _coordinator = world.coordinator();
    assert_eq!(Api::of(&world).read("/nodes")[0]["drained"], true);
    assert_eq!(status("GET", "/console/runs/7", &[]), 404);
    assert_eq!(status("POST", "/console/sign-out", &[("origin", &url)]), 303);
    assert_eq!(status("GET", "/console/nodes", &[]), 401);
}
