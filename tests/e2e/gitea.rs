//! The shipped Gitea example under business commits. Gitea writes its activity feed from a queue.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{Daemon, World, free_port, http, wait_until};

const EXAMPLE: &str = include_str!("../../examples/gitea/insitu.yaml");

struct Gitea {
    gate: Daemon,
    _server: Daemon,
    token: String,
    world: World,
}

impl Gitea {
    fn start() -> Self {
        let (world, port) = (World::new(), free_port());
        world.write(
            "custom/conf/app.ini",
            format!(
                "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"
            ),
        );
        let gitea = |arguments: &str| {
            let mut command = Command::new("gitea");
            command.args(arguments.split(' ')).env("GITEA_WORK_DIR", world.path(""));
            command
                .env("HOME", world.path(""))
                .env("USER", output(&mut Command::new("whoami")).trim());
            command
        };
        let (server, url) =
            (world.daemon("gitea", &mut gitea("web")), format!("http://127.0.0.1:{port}"));
        wait_until("Gitea", || http().get(format!("{url}/api/healthz")).call().is_ok());
        output(&mut gitea(
            "admin user create --username team --random-password --email team@example.com \
             --must-change-password=false",
        ));
        let token = output(&mut gitea("admin user generate-access-token --username team --raw"));
        let token = token.lines().last().unwrap().into();
        let gitea = Self { gate: world.gate("gitea", &url), _server: server, token, world };
        gitea.post("user/repos", &json!({ "name": "work", "auto_init": true }));
        gitea
    }

    fn post(&self, path: &str, body: &Value) {
        let request = http().post(format!("{}/api/v1/{path}", self.gate.url));
        let request = request.header("authorization", format!("token {}", self.token));
        let mut reply = request.content_type("application/json").send(body.to_string()).unwrap();
        assert_eq!(reply.status(), 201, "{:?}", reply.body_mut().read_to_string());
    }

    fn activity(&self) -> String {
        let mut sqlite = Command::new("sqlite3");
        sqlite.args(["-cmd", ".timeout 10000"]).arg(self.world.path("data/gitea.db"));
        output(sqlite.arg("select content from action"))
    }

    fn files(&self) -> String {
        let repository = self.world.path("data/gitea-repositories/team/work.git");
        output(Command::new("git").arg("-C").arg(repository).args([
            "ls-tree",
            "--name-only",
            "HEAD",
        ]))
    }

    /// Runs the test between commits that are `pause` apart, and checks that none of them is lost.
    fn test_under_commits(&self, system: &str, pause: Duration) -> Value {
        self.world.system(system);
        let (committed, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let name = |number| format!("business-{number}.txt");
        let ran = std::thread::scope(|scope| {
            let business = scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let name = name(committed.load(SeqCst));
                    let commit = json!({ "content": "YQ==", "message": name });
                    self.post(&format!("repos/team/work/contents/{name}"), &commit);
                    committed.fetch_add(1, SeqCst);
                    std::thread::sleep(pause);
                }
            });
            wait_until("a commit", || committed.load(SeqCst) > 1 || business.is_finished());
            let mut run = self.world.command("run --json");
            run.env("GITEA", &self.gate.url).env("GITEA_TOKEN", &self.token);
            let ran =
                self.world.start_command(run.env("GITEA_WORK_DIR", self.world.path(""))).finish();
            is_over.store(true, SeqCst);
            ran
        });
        let test = ran.test("a-file-is-committed");
        println!(
            "{} commits, {} in {}: {}",
            committed.load(SeqCst),
            test["verdict"],
            test["held_ms"],
            test["reason"]
        );
        let names: Vec<_> = (0..committed.into_inner()).map(name).collect();
        wait_until("every commit to be in the feed", || {
            let activity = self.activity();
            names.iter().all(|name| activity.contains(name))
        });
        let files = self.files();
        assert!(names.iter().all(|name| files.contains(name)), "{files}");
        let is_clean = !files.contains("probe") && !self.activity().contains("probe");
        assert!(is_clean || test["reason"].to_string().contains("is dirty"), "{test}");
        test
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs gitea, git and sqlite3"]
fn gitea_passes_and_loses_nothing() {
    // A crowded machine takes several seconds over a commit.
    let system = EXAMPLE.replace("max_hold: 20s", "max_hold: 60s");
    let test = Gitea::start().test_under_commits(&system, Duration::from_millis(500));
    assert_eq!(test["verdict"], "pass", "{test}");
}

#[test]
#[ignore = "needs gitea, git and sqlite3"]
fn gitea_loses_nothing_with_the_default_hold_and_no_settle() {
    let system = EXAMPLE.replace("max_hold: 20s", "").replace("settle: 3s", "");
    let test = Gitea::start().test_under_commits(&system, Duration::from_millis(1000));
    assert_ne!(test["verdict"], "fail", "{test}");
}
