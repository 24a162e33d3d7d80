//! The archive and the Debian package, installed in a container that runs systemd.

use crate::{
    DEPLOY,
    engine::{Engine, images, mount, programs},
    support::{Ran, Started, assert_mentions, wait_until},
};

/// systemd gets the container's own cgroup as its root, and of the machine's nothing else.
const BOOT: &str = "--network none --cgroupns private --cap-add SYS_ADMIN --security-opt apparmor=unconfined \
    --cap-add NET_ADMIN --cap-add SYS_PTRACE --security-opt seccomp=unconfined \
    --tmpfs /run --tmpfs /run/lock -e container=docker";
const INIT: &str = "sh -c 'mount -t cgroup2 none /sys/fs/cgroup && exec /usr/lib/systemd/systemd --unit=basic.target'";

/// The live archive, and all that the docs have an administrator write.
const SET_UP: &str = r#"
install -d -o insitu /srv/archive
install -o insitu /dev/null /srv/archive/archive.records
systemd-run --unit archive --uid insitu --working-directory /srv/archive /programs/telemedicine serve archive --port 9003
echo 'INSITU_OPTIONS=--listen 127.0.0.1:80 --upstream http://127.0.0.1:9003' >/etc/insitu/gate-archive.env
mkdir -p /etc/systemd/system/insitu-gate@archive.service.d
printf '[Service]\nReadWritePaths=/srv/archive\n' >/etc/systemd/system/insitu-gate@archive.service.d/override.conf
systemctl daemon-reload
systemctl enable --now insitu-coordinator insitu-gate@archive
until token=$(insitu token join); do sleep 0.1; done
printf 'INSITU_JOIN_TOKEN=%s\nINSITU_NODE=host\n' "$token" >>/etc/insitu/agent.env
systemctl enable --now insitu-agent
"#;

/// It lies in /root, which exists for the agent but is closed to it.
const SYSTEM: &str = r#"
components:
  machine: { node: host }
  archive:
    address: http://127.0.0.1:80
    folder: /srv/archive
    block: { sole_writer: true, snapshot: [cp, archive.records, saved], restore: [cp, saved, archive.records], state: { files: [archive.records] }, max_hold: 60s }
  twinned: { address: "http://127.0.0.1:9003", duplicate: { twin: { unit: archive } } }
  copied:
    address: http://localhost:9003
    ready: /records
    duplicate: { command: [/programs/telemedicine, serve, nurse, --port, "{{ port }}"] }
x-write: &write { http: { method: POST, path: /records, json: { id: test } } }
x-shell: &shell { covers: machine, read_only: true }
tests:
  held: { covers: archive, steps: *write }
  on-a-copy: { covers: copied, steps: *write }
  on-a-twin: { covers: twinned, steps: *write }
  travels: { <<: *shell, steps: { exec: { command: [./check], files: check } } }
  waits: { <<: *shell, timeout: 90s, steps: { exec: { command: [sh, -c, 'touch /var/lib/insitu/started; sleep 90'] } } }
"#;

/// A test has its low priority and its label, and cannot have what is not the agent's.
const CHECK: &str = r#"#!/bin/sh -ex
[ "$(id -un) $(nice) $(cat /proc/self/oom_score_adj)" = "insitu 10 1000" ]
grep -q '^Max file locks  *[0-9]' /proc/self/limits
grep -q '^Seccomp:.2' /proc/self/status
if touch /srv/archive/intruder || cat /var/lib/insitu-coordinator/coordinator/token; then exit 1; fi
"#;

/// Prints what failed.
const UPGRADE_UNDER_TRAFFIC: &str = r#"
while [ ! -e restarted ]; do busybox wget -qO answer 127.0.0.1/records 2>&1 || true; done &
until [ -e answer ]; do sleep 0.05; done
dpkg -i /dist/*.deb >/dev/null
for again in 1 2 3; do systemctl restart insitu-gate@archive; busybox wget -qO /dev/null 127.0.0.1/records; done
systemctl reload insitu-gate@archive
touch restarted; wait

systemctl stop insitu-gate@archive
if busybox nc -w 1 127.0.0.1 80 </dev/null 2>/dev/null; then echo 'a stopped gate keeps its port'; fi
systemctl start insitu-gate@archive
"#;

const ADMIN: &str = "-e INSITU_COORDINATOR=https://127.0.0.1:7470 \
    -e INSITU_TOKEN_FILE=/var/lib/insitu-coordinator/coordinator/token";

struct Host(Engine);

impl Host {
    fn boot() -> Self {
        let engine = Engine::new();
        let programs = programs(&engine.world);
        let mut pack = engine.command(&format!("'{DEPLOY}/package.sh' programs/insitu dist"));
        engine.world.start_command(pack.env("DPKG_DEB_COMPRESSOR_TYPE", "none")).finish().exits(0);
        let mounts = [
            mount(&programs, "/programs"),
            mount(&engine.world.path("dist"), "/dist"),
            engine.file("/root/insitu.yaml", SYSTEM),
            engine.file("/check", CHECK),
        ];
        let image = &images().debian;
        engine.docker(&format!("run -d --name @host {BOOT} {} {image} {INIT}", mounts.join(" ")));
        let host = Self(engine);
        wait_until("systemd", || {
            host.start("systemctl is-active basic.target").finish().code == Some(0)
        });
        host.must("install /check .; cd /dist; sha256sum -c SHA256SUMS");
        host
    }

    fn start(&self, script: &str) -> Started {
        let mut command = self.0.command(&format!("docker exec {ADMIN} -w /root @host sh -ec"));
        self.0.world.start_command(command.arg(script))
    }

    #[track_caller]
    fn must(&self, script: &str) -> Ran {
        self.start(script).finish().exits(0)
    }

    #[track_caller]
    fn assert_runs_tests(&self) {
        self.must("until busybox wget -qO- 127.0.0.1/records && insitu plan --test held --json | grep -q wave; do sleep 0.2; done");
        let run = self.must("insitu run --test held --test on-a-copy --test travels --json");
        assert_eq!(run.test("held")["isolation"]["archive"], "block");
        assert_eq!(self.must("cat /srv/archive/archive.records").stdout, "");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.start("journalctl -n 80").finish().stdout);
        }
    }
}

/// The package first, and then the archive on the machine that its purge has left.
#[test]
#[ignore = "needs docker and dpkg-dev"]
fn the_package_and_the_archive_give_services_that_run_tests() {
    const UNITS: &str =
        "insitu-coordinator.service insitu-agent.service insitu-gate@archive.service";
    let host = Host::boot();
    host.must("dpkg -i /dist/*.deb");
    assert_eq!(host.must("systemctl list-units --plain --no-legend 'insitu*'").stdout, "");
    assert_eq!(host.must(&format!("systemd-analyze verify {UNITS} 2>&1")).stdout, "");
    host.must(&format!("systemd-analyze security --offline=true --threshold=25 {UNITS}"));
    host.must(SET_UP);
    host.assert_runs_tests();

    let run = host.start("insitu run --test waits --json");
    host.must(
        "until [ -e /var/lib/insitu/started ]; do sleep 0.05; done; systemctl restart insitu-agent",
    );
    assert_mentions(&run.finish().exits(3).test("waits")["reason"], &["shut down"]);

    // An upgrade keeps the settings, and restarts every service. The gate loses no client.
    let processes = || {
        host.must(&format!("for unit in {UNITS}; do systemctl show -P MainPID $unit; done")).stdout
    };
    let before = processes();
    assert_eq!(host.must(UPGRADE_UNDER_TRAFFIC).stdout, "");
    let is_same: Vec<_> =
        before.lines().zip(processes().lines()).map(|(old, new)| old == new).collect();
    assert_eq!(is_same, [false; 3]);
    host.must("systemctl kill -s KILL insitu-gate@archive");
    host.assert_runs_tests();

    assert_mentions(
        host.start("dpkg -r insitu").finish().exits(1).stderr,
        &["insitu-gate@archive"],
    );
    host.must(
        "systemctl stop archive insitu-gate@archive; rm -r /etc/insitu/gate-* /etc/systemd/system/insitu-*",
    );
    host.must("dpkg -P insitu");
    assert_eq!(
        host.must("find /etc /usr /var -name '*insitu*'; busybox pidof insitu || true").stdout,
        ""
    );

    host.must(
        "tar -xf /dist/*.tar.gz --strip-components=1 --no-overwrite-dir -C /usr/local
          install -D -m 600 -t /etc/insitu /usr/local/share/doc/insitu/examples/*.env
          systemd-sysusers",
    );
    host.must(SET_UP);
    host.assert_runs_tests();
    assert_mentions(host.must("insitu plan --test on-a-copy").stdout, &["(Landlock)"]);

    host.must(
        "install -D -m 644 -t /etc/systemd/system/insitu-agent.service.d /usr/local/share/doc/insitu/examples/twins.conf
          systemctl daemon-reload; systemctl restart insitu-agent
          until insitu nodes --json | grep -q twins; do sleep 0.2; done
          insitu run --test on-a-twin --test held --test on-a-copy
          systemctl restart insitu-gate@archive; busybox wget -qO- 127.0.0.1/records",
    );
    assert_eq!(host.must("cat /srv/archive/archive.records").stdout, "");
}
