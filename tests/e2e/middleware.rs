//! The manual's middleware, and software that knows nothing of insitu, on the way of a write.

#[path = "../../examples/middleware/insitu_tag.rs"]
mod insitu_tag;

use std::{path::Path, process::Command};

use axum::{Router, body::Body, extract::Request, routing::post};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

use crate::{
    support::{self, Daemon, World, assert_mentions, free_port, notes_at, wait_until},
    techniques::COPY,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `front` must take a write through to `back`, and so must business, each to its own place.
fn write_through(
    world: &World,
    front: &str,
    keys: &str,
    (back, its_keys): (&str, &str),
    live: &Daemon,
) -> support::Ran {
    world.system(format!(
        "components:
  front: {{ address: '{front}', calls: back, {keys} }}
  back: {{ address: '{back}', {its_keys} }}
tests:
  write: {{ covers: [front, back], linger: 1ms, steps: {{ http: {{ method: POST, path: /notes, body: test }} }} }}"
    ));
    let ran = world.insitu("run --json");
    assert_eq!(support::post(&format!("{front}/notes"), "business").0, 200);
    assert!(notes_at(&live.url).iter().all(|note| note == "business"));
    ran
}

const AWARE: &str = "test_aware: true, tag_probe: /probe";

/// With no gate between the two, so that only the relayed echo can prove the hop.
fn passes_with<T>(start: impl FnOnce(&World, &str) -> (String, T)) {
    let world = World::new();
    let back = world.notes("back", "--aware");
    let (front, _running) = start(&world, &back.url);
    write_through(&world, &front, AWARE, (&back.url, "test_aware: true"), &back).exits(0);
}

fn script(world: &World, command: &mut Command, name: &str, back: &str) -> (String, Daemon) {
    command.arg(Path::new(ROOT).join("tests/e2e/services").join(name)).arg(back);
    command
        .env("PYTHONPATH", Path::new(ROOT).join("examples/middleware"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let mut service = world.daemon("front", command);
    (service.wait_for_line("running on ").split(' ').next().unwrap().into(), service)
}

#[test]
fn the_rust_middleware_proves_the_tag() {
    passes_with(|_, back| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (own, notes) = (client.clone(), format!("{back}/notes"));
        let add = async move |note: String| {
            assert_eq!(insitu_tag::is_test_data(), note == "test");
            insitu_tag::call(&own, Request::post(notes).body(Body::from(note)).unwrap())
                .await
                .unwrap()
        };
        let calls = vec![("back".into(), format!("{back}/health"))];
        let app = insitu_tag::install(Router::new().route("/notes", post(add)), client, calls);
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, app).into_future());
        (url, runtime)
    });
}

#[test]
#[ignore = "needs FastAPI, httpx and uvicorn"]
fn the_python_middleware_proves_the_tag() {
    passes_with(|world, back| script(world, &mut Command::new("python3"), "tagged.py", back));
}

#[test]
#[ignore = "needs node"]
fn the_node_middleware_proves_the_tag() {
    passes_with(|world, back| script(world, &mut Command::new("node"), "tagged.mjs", back));
}

#[test]
#[ignore = "needs FastAPI and OpenTelemetry for Python"]
fn opentelemetry_carries_the_tag_with_either_propagator_and_is_refused_where_it_is_off() {
    for (variable, value, exit) in [
        ("OTEL_PROPAGATORS", "tracecontext,baggage", 0),
        ("OTEL_PROPAGATORS", "tracecontext", 0),
        ("OTEL_PROPAGATORS", "baggage", 0),
        ("OTEL_PYTHON_FASTAPI_EXCLUDED_URLS", ".*", 3),
    ] {
        let world = World::new();
        let back = world.notes("back", "");
        let gate = world.gate("back", &back.url);
        let mut python = Command::new("python3");
        let (front, _running) = script(&world, python.env(variable, value), "traced.py", &gate.url);
        write_through(&world, &front, AWARE, (&gate.url, COPY), &back).exits(exit);
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_stateless_nginx_is_crossed_unless_it_takes_the_tag_off() {
    let strips = "proxy_set_header X-Insitu-Test ''; proxy_set_header baggage ''; proxy_set_header traceparent '';";
    for (settings, is_gated) in [("", false), ("", true), (strips, false), (strips, true)] {
        let (world, port) = (World::new(), free_port());
        let back = world.notes("back", if is_gated { "" } else { "--aware" });
        let gate = is_gated.then(|| world.gate("back", &back.url));
        let callee =
            gate.as_ref().map_or((&*back.url, "test_aware: true"), |gate| (&gate.url, COPY));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
                     uwsgi_temp_path .; scgi_temp_path .;
                     server {{ listen 127.0.0.1:{port}; location / {{ {settings} proxy_pass {}; }} }} }}",
            callee.0
        );
        let mut nginx = Command::new("nginx");
        nginx
            .args(["-e", "stderr", "-p"])
            .arg(world.path(""))
            .arg("-c")
            .arg(world.write("nginx.conf", config));
        let _nginx = world.daemon("nginx", &mut nginx);
        wait_until("nginx", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let ran = write_through(
            &world,
            &format!("http://127.0.0.1:{port}"),
            "forwards_tag: true",
            callee,
            &back,
        );
        if settings.is_empty() {
            assert_eq!(ran.exits(0).test("write")["isolation"]["front"], "forward");
        } else {
            assert_mentions(&ran.exits(3).test("write")["reason"], &["front → back"]);
        }
    }
}

#[test]
#[ignore = "needs FastAPI and OpenTelemetry for Python"]
fn a_service_that_reads_one_header_and_passes_on_others_needs_a_gate_behind_a_live_caller() {
    let world = World::new();
    let back = world.notes("back", "");
    let back_gate = world.gate("back", &back.url);
    let (middle, _running) =
        script(&world, &mut Command::new("python3"), "traced.py", &back_gate.url);
    let run = |middle: &str| {
        let front = world.notes("front", &format!("--aware --calls middle={middle}"));
        world.system(format!(
            "components:
  front: {{ address: '{}', calls: middle, test_aware: true }}
  middle: {{ address: '{middle}', calls: back, {AWARE} }}
  back: {{ address: '{}', {COPY} }}
tests: {{ write: {{ covers: front, linger: 1ms, steps: {{ http: {{ method: POST, path: /notes, body: test }} }} }} }}",
            front.url, back_gate.url
        ));
        world.insitu("run --json")
    };
    assert_mentions(
        &run(&middle).exits(3).test("write")["reason"],
        &["middle → back", "only there"],
    );
    run(&world.gate("middle", &middle).url).exits(0);
    assert!(notes_at(&back.url).is_empty());
}
