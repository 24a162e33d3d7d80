//! An agent that is limited to listed programs and secrets.

use std::{fs, os::unix::fs::PermissionsExt};

use super::one_step;
use crate::{
    support::{World, assert_mentions},
    techniques::{COPY, block, writing_test},
};

#[track_caller]
fn assert_refused(world: &World, system: String, reason: &str) {
    world.system(system);
    let ran = world.insitu("run --json");
    assert_ne!(ran.json()["verdict"], "pass");
    assert_mentions(&ran.json()["tests"][0]["reason"], &[reason]);
}

#[test]
fn only_listed_programs_start() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agent = world.agent("only", "--allow-programs true");
    let impostor =
        world.write("true", format!("#!/bin/sh\ntouch {}\n", world.path("ran").display()));
    fs::set_permissions(impostor, fs::Permissions::from_mode(0o755)).unwrap();
    world.system(one_step("exec: { command: ['true'], files: 'true' }"));
    world.insitu("run").exits(0);
    for (exec, reason) in [
        ("command: [touch, $HERE/ran]", "`touch` is not among the --allow-programs"),
        ("command: [./true], files: 'true'", "`./true` is not among"),
        ("command: ['true'], env: { PATH: $HERE }", "PATH cannot be set"),
        ("command: ['true'], env: { LD_PRELOAD: $HERE/true }", "LD_PRELOAD cannot be set"),
    ] {
        assert_refused(&world, one_step(&format!("exec: {{ {exec} }}")), reason);
    }
    assert!(!world.path("ran").exists());

    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    crate::support::wait_until("the gate", || {
        crate::cluster::node(&world, "only")["gates"][0].is_object()
    });
    for (isolation, reason) in [(COPY.into(), "is not among"), (block("web"), "`cp` is not among")]
    {
        let components =
            format!("components: {{ web: {{ address: '{}', {isolation} }} }}", gate.url);
        assert_refused(&world, components + &writing_test("web", "web"), reason);
    }
    assert!(!world.path("web.saved").exists());
    let ran = world.insitu("agent --name other --allow-programs no-such-program").exits(2);
    assert_mentions(ran.stderr, &["no such program"]);
}

#[test]
fn only_listed_secrets_are_read_and_never_insitus_own() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let mut agent = world.command(
        "agent --name only --allow-secrets LISTED,INSITU_HOME,INSITU_JOIN_TOKEN,INSITU_TLS_KEY",
    );
    let _agent = world.agent_from(agent.env("LISTED", "for tests").env("OTHER", "not for tests"));
    let reading = |name: &str| {
        one_step(&format!("exec: {{ command: [test, '{{{{ secret.{name} }}}}', '=', for tests] }}"))
    };
    world.system(reading("LISTED"));
    world.insitu("run").exits(0);
    assert_refused(&world, reading("OTHER"), "`OTHER` is not among the --allow-secrets");
    for own in ["INSITU_HOME", "INSITU_JOIN_TOKEN", "INSITU_TLS_KEY"] {
        assert_refused(&world, reading(own), "is insitu's own");
    }
    let copy = "components: { web: { address: 'http://127.0.0.1:1', duplicate: { command: [echo, '{{ port }}', '{{ secret.OTHER }}'] } } }";
    assert_refused(&world, copy.to_owned() + &writing_test("web", "copy"), "`OTHER` is not among");
}

#[test]
fn a_test_goes_to_the_agent_that_allows_it() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let mut keyed = world.command("agent --name keyed --allow-programs test --allow-secrets KEY");
    let _agents = [
        world.agent("closed", "--allow-programs none"),
        world.agent_from(keyed.env("KEY", "for tests")),
        world.agent("open", "--allow-secrets none"),
    ];
    for (command, node) in [("test, '{{ secret.KEY }}'", "keyed"), ("/bin/true", "open")] {
        world.system(one_step(&format!("exec: {{ command: [{command}] }}")));
        assert_eq!(world.insitu("run --json").exits(0).test("only")["node"], node);
    }
    world.system(one_step("exec: { command: ['true', '{{ secret.KEY }}'] }"));
    let refusals = ["keyed refuses it, as `true`", "open refuses it, as `KEY`"];
    assert_mentions(world.insitu("plan").stdout, &refusals);
}
