//! Writing tests of a test-aware service that has a twin. The service passes the tag probe.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

struct Services {
    front: Daemon,
    back: Puppet,
    stranger: Puppet,
    world: World,
}

impl Services {
    fn start() -> Self {
        let (world, back, stranger) = (World::new(), Puppet::start(), Puppet::start());
        world.write("front.py", include_str!("services/rehearsed.py"));
        world.write("written", "");
        let mut command = Command::new("python3");
        command.args(["front.py", &free_port().to_string(), &back.url[7..], &stranger.url[7..]]);
        let front = world.daemon("front", command.current_dir(world.path(""))).listening();
        back.set("/notes", 200, "live");
        Self { front, back, stranger, world }
    }

    /// `keys` are further ones of `front`. Each step posts a note, and has further keys.
    fn write(&self, keys: &str, steps: &[(&str, &str)]) {
        let step = |(note, keys): &(_, _)| {
            format!("\n      - {{ http: {{ method: POST, path: /, body: {note} }}, {keys} }}")
        };
        self.world.system(format!(
            "components:
  front: {{ address: '{}', test_aware: true, calls: back, duplicate: twin, {keys} }}
  back: {{ address: '{}', test_aware: true }}
  stranger: {{ address: '{}' }}
  db: {{ address: 'redis://127.0.0.1:1' }}
tests:
  writes:
    covers: front
    linger: 2s
    steps:{}",
            self.front.url,
            self.back.url,
            self.stranger.url,
            String::from_iter(steps.iter().map(step))
        ));
    }

    #[track_caller]
    fn run(&self, steps: &[(&str, &str)], code: i32) -> Value {
        self.write("", steps);
        self.world.insitu("run --json --changed front").exits(code).test("writes")
    }

    #[track_caller]
    fn assert_written_live(&self, notes: &[&str]) {
        assert_eq!(self.back.heard("/notes"), notes);
        assert_eq!(Vec::from_iter(self.world.read("written").lines()), notes);
        assert_eq!(self.stranger.heard("/notes"), [""; 0]);
    }
}

#[test]
#[ignore = "needs namespaces and python3"]
fn a_wrong_call_of_the_twin_stops_the_live_run() {
    let services = Services::start();
    for (note, reason) in [
        ("untagged", ["front → back", "POST /notes without it"]),
        ("late", ["front → back", "POST /notes without it"]),
        ("astray", ["the copy of `front` was refused", "`calls: [back, stranger]`"]),
    ] {
        let test = services.run(&[("sound", ""), (note, "")], 3);
        assert_eq!(test["verdict"], "inconc");
        assert_mentions(&test["reason"], &["nothing was written live", reason[0], reason[1]]);
        services.assert_written_live(&[]);
    }
    let test = services.run(&[("sound", "expect: { body: live }")], 0);
    assert_eq!(test["evidence"]["front"], "live", "{test}");
    services.assert_written_live(&["sound"]);
}

#[test]
#[ignore = "needs namespaces and python3"]
fn a_step_that_was_not_rehearsed_does_not_run_live() {
    let services = Services::start();
    let test = services.run(&[("first", "expect: { body: live }"), ("untagged", "")], 3);
    assert_mentions(&test["reason"], &["step 1 held live, but not in the rehearsal"]);
    let test = services.run(&[("second", "expect: { body: other }"), ("untagged", "")], 1);
    assert_mentions(&test["reason"], &["step 1", "other"]);
    services.assert_written_live(&["first", "second"]);
}

#[test]
#[ignore = "needs namespaces and python3"]
fn the_plan_shows_the_rehearsal_or_what_it_lacks() {
    let services = Services::start();
    services.write("", &[("sound", "")]);
    let plan = services.world.insitu("plan").exits(0).stdout;
    assert_mentions(plan, &["Rehearsed first:", "on a twin of front, with a stub for back"]);

    services.write("stores: db", &[("sound", "")]);
    let refused = services.world.insitu("run").exits(3).stdout;
    assert_mentions(refused, &["cannot be rehearsed on the twin of front", "`duplicate: branch`"]);
    let advice = services.world.insitu("check").exits(0).stdout;
    assert_mentions(advice, &["would not run", "cannot be rehearsed on the twin of front"]);
    services.assert_written_live(&[]);
}

#[test]
#[ignore = "needs namespaces, python3 and nginx"]
fn a_live_proxy_carries_the_rehearsal_to_the_twin_and_cleanup_runs_once() {
    let mut services = Services::start();
    let _coordinator = services.world.coordinator();
    let Services { front, back, world, .. } = &services;
    let (gate, port) = (world.gate("front", &front.url), free_port());
    let _agent = world.agent("here", "");
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }} }}",
        gate.url
    );
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-p"]).arg(world.path(""));
    let _edge = world.daemon("edge", nginx.arg("-c").arg(world.write("nginx.conf", settings)));
    wait_until("nginx", || http().get(format!("http://127.0.0.1:{port}")).call().is_ok());
    let run = |note: &str, code| {
        world.system(format!(
            "components:
  edge: {{ address: 'http://127.0.0.1:{port}', forwards_tag: true, calls: front }}
  front: {{ address: '{}', test_aware: true, calls: back, duplicate: twin }}
  back: {{ address: '{}', test_aware: true }}
tests:
  writes:
    covers: [edge, front, back]
    steps: {{ http: {{ method: POST, path: /, body: {note} }} }}
    cleanup: {{ at: back, http: {{ method: POST, path: /tidy, body: '{{{{ test.token }}}}' }} }}",
            gate.url, back.url
        ));
        world.insitu("run --json").exits(code).test("writes")
    };
    assert_mentions(&run("untagged", 3)["reason"], &["front → back"]);
    run("sound", 0);
    services.assert_written_live(&["sound"]);
    assert_eq!(back.heard("/tidy").len(), 1);
}
