//! The container image by itself.

use crate::{
    engine::{Engine, images},
    support::{assert_mentions, wait_until},
};

const LOCKED_DOWN: &str = "--network none --read-only --tmpfs /tmp --cap-drop ALL";

#[test]
#[ignore = "needs docker"]
fn the_image_is_small_and_runs_tests_without_privileges() {
    let (engine, image) = (Engine::new(), &images().insitu);
    let size: u64 = engine.docker(&format!("inspect -f '{{{{.Size}}}}' {image}")).parse().unwrap();
    let shell = format!("run --rm {LOCKED_DOWN} --entrypoint sh {image} -c");
    let binary: u64 =
        engine.docker(&format!("{shell} 'stat -c %s /usr/bin/insitu'")).parse().unwrap();
    assert!(size - binary < 8 << 20, "{} bytes beside the binary", size - binary);

    // The orphan stays a zombie, and its folder in /proc with it, unless the first process reaps it.
    let system = engine.file(
        "/insitu.yaml",
        "components: { image: {} }
x-test: &test { covers: image, read_only: true }
tests:
  user: { <<: *test, steps: { exec: { command: [sh, -c, 'test $(id -u):$(id -un) = 65532:insitu'] } } }
  authorities: { <<: *test, steps: { exec: { command: [grep, -q, BEGIN, /etc/ssl/certs/ca-certificates.crt] } } }
  reaping: { <<: *test, steps: { exec: { command: [sh, -c, 'orphan=$(sleep 0.2 >&- & echo $!); while [ -e /proc/$orphan ]; do sleep 0.05; done'] } } }",
    );
    engine
        .docker(&format!("run --rm {LOCKED_DOWN} -v @state:/var/lib/insitu {system} {image} run"));
}

#[test]
#[ignore = "needs docker"]
fn a_test_is_ended_before_the_kernel_has_to_kill_in_its_container() {
    let (engine, image) = (Engine::new(), &images().insitu);
    let system = engine.file(
        "/insitu.yaml",
        "components: { image: {} }
x-test: &test { covers: image, read_only: true }
tests:
  hog: { <<: *test, steps: { exec: { command: [sh, -c, 'dd if=/dev/zero bs=1000M count=1 | sleep 60'] } } }
  modest: { <<: *test, steps: { exec: { command: [sh, -c, 'dd if=/dev/zero bs=20M count=1 | sleep 2'] } } }",
    );
    let kills = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control >&2";
    let limited =
        format!("{LOCKED_DOWN} -m 512m --memory-swap 512m -v @state:/var/lib/insitu {system}");
    let ran = engine.run(&format!(
        "docker run --rm {limited} --entrypoint sh {image} -c 'insitu run --json; {kills}'"
    ));
    assert_mentions(&ran.test("hog")["reason"], &["memory limit"]);
    assert_eq!(ran.test("modest")["verdict"], "pass");
    assert_mentions(ran.stderr, &["oom_kill 0"]);
}

#[test]
#[ignore = "needs docker"]
fn a_gate_runs_as_any_user_and_stops_when_asked() {
    let (engine, image) = (Engine::new(), &images().insitu);
    // As in the file that `init --gates` writes.
    let as_imported = "--user 1234:1234 -e INSITU_HOME=/insitu --tmpfs /insitu/gates:uid=1234";
    let gate = "gate web --listen 127.0.0.1:8000 --upstream http://127.0.0.1:9000";
    engine.docker(&format!("run -d --name @gate {LOCKED_DOWN} {as_imported} {image} {gate}"));
    wait_until("the gate", || engine.run("docker logs @gate").stderr.contains("listening on"));
    assert_mentions(engine.docker("exec @gate ls /insitu/gates"), &[".sock"]);
    engine.docker("stop -t 60 @gate");
    assert_eq!(engine.docker("wait @gate"), "0");
}
