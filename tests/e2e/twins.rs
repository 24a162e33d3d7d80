//! Twins of programs that know nothing of insitu.

use std::{
    fs,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::support::*;

struct Ledger {
    live: Daemon,
    world: World,
}

impl Ledger {
    fn start(user: u32, journal: &str) -> Self {
        let world = World::new();
        world.write("ledger.py", include_str!("services/ledger.py"));
        let mut command = Command::new("python3");
        command.args(["ledger.py", &free_port().to_string(), &world.marker()]);
        command
            .env("JOURNAL", journal)
            .env("CURRENCY", "EUR")
            .env("STORE_URL", "db://me:hunter2@db/shop");
        let command = &mut world.command_on(Machine::Namespaces, user, &command);
        Self { live: world.daemon("ledger", command).listening(), world }
    }

    fn write(&self, duplicate: &str, note: &str, expected: &str) {
        self.world.system(format!(
            "components:
  ledger: {{ address: '{}', duplicate: {duplicate} }}
tests:
  writes:
    covers: ledger
    steps: {{ repeat: 3, http: {{ method: POST, path: /, body: '{note}' }}, expect: {{ status: 200, json: {{ {expected} }} }} }}",
            self.live.url
        ));
    }

    #[track_caller]
    fn reason(&self, code: i32) -> String {
        self.world.insitu("run --json").exits(code).test("writes")["reason"].to_string()
    }

    fn processes(&self) -> usize {
        self.world.processes_naming(&self.world.marker()).len()
    }
}

#[test]
#[ignore = "needs root, namespaces and python3"]
fn a_twin_has_the_live_settings_and_whole_data_under_business_writes() {
    for (agent, user, journal) in [(0, NOBODY, "delete"), (0, 0, "wal"), (NOBODY, NOBODY, "wal")] {
        let ledger = Ledger::start(user, journal);
        let live = (ledger.live.url.clone(), ledger.live.authority());
        assert_eq!(post(&live.0, "business").0, 200);
        let expected = format!(
            "$.whole: true, $.count: {{ above: 1 }}, $.currency: EUR, $.user: {user}, $.host: '{}'",
            live.1
        );
        ledger.write("twin", "test", &expected);
        let is_over = AtomicBool::new(false);
        let (verdicts, acknowledged) = thread::scope(|scope| {
            let business = scope.spawn(|| {
                let writes =
                    std::iter::repeat_with(|| assert_eq!(post(&live.0, "business").0, 200));
                writes.take_while(|()| !is_over.load(Ordering::Relaxed)).count() + 2
            });
            let run = |_| match agent {
                0 => ledger.world.insitu("run"),
                _ => ledger.world.insitu_on(Machine::Namespaces, agent, "run"),
            };
            let verdicts: Vec<_> = (0..5).map(run).collect();
            is_over.store(true, Ordering::Relaxed);
            (verdicts, business.join().unwrap())
        });
        verdicts.into_iter().for_each(|ran| drop(ran.exits(0)));
        assert_mentions(
            post(&live.0, "business").1,
            &[&format!("\"count\": {}", acknowledged + 1), "\"whole\": true"],
        );
        assert_eq!(ledger.processes(), 1);
    }
}

#[test]
#[ignore = "needs root, namespaces and python3"]
fn a_twin_is_refused_unless_it_would_be_the_same_program() {
    let ledger = Ledger::start(0, "delete");
    ledger.write("twin", "test", "$.currency: USD");
    assert_mentions(ledger.reason(1), &["currency"]);
    let hidden = ledger.world.insitu_on(Machine::Namespaces, NOBODY, "run").exits(3);
    assert_mentions(hidden.stdout, &["may not look into the process"]);
    let landlock = ledger.world.insitu_on(Machine::Landlock, 0, "run").exits(3);
    assert_mentions(landlock.stdout, &["namespaces, which a twin needs"]);

    let pid_file = ledger.world.write("live.pid", format!("{}\n", ledger.live.id()));
    ledger.write("{ twin: { pid_file: live.pid } }", "test", "$.currency: EUR");
    ledger.reason(0);
    fs::File::open(pid_file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_mentions(ledger.reason(3), &["live.pid is stale"]);

    ledger.write("twin", "test", "$.currency: EUR");
    ledger.world.write("ledger.py", include_str!("services/ledger.py"));
    assert_mentions(ledger.reason(3), &["ledger.py has changed since the live process started"]);
}

#[test]
#[ignore = "needs root, namespaces and python3"]
fn a_twins_environment_stays_out_of_messages_and_its_undeclared_call_in() {
    let (ledger, stranger) = (Ledger::start(0, "delete"), Puppet::start());
    ledger.write("twin", "crash", "$.whole: true");
    let reason = ledger.reason(3);
    assert!(reason.contains("exited with code 3") && !reason.contains("hunter2"), "{reason}");

    ledger.write("twin", "httpx://unknown", "$.whole: true");
    assert_mentions(ledger.reason(1), &["the copy of `ledger` printed", "unknown url type"]);

    ledger.write("twin", &format!("{}/write", stranger.url), "$.called: 200");
    assert_mentions(ledger.reason(3), &[&stranger.url[7..], "`calls: [NAME]`"]);
    assert_eq!(stranger.heard("/write"), [""; 0]);
}

#[test]
#[ignore = "needs root, namespaces and python3"]
fn a_twin_behind_a_gate_goes_with_its_data_when_the_run_is_killed() {
    let ledger = Ledger::start(0, "wal");
    let gate = ledger.world.gate("ledger", &ledger.live.url);
    ledger.world.system(format!(
        "components: {{ ledger: {{ address: '{}', duplicate: {{ twin: {{ data: . }} }} }} }}
tests: {{ writes: {{ covers: ledger, shared: ., steps: [http: {{ method: POST, path: / }}, exec: {{ command: [sh, -c, 'touch written; sleep 90'] }}] }} }}",
        gate.url
    ));
    let run = ledger.world.start("run");
    ledger.world.wait_for_file("written");
    assert_eq!(ledger.processes(), 2);
    run.signal(Signal::KILL);
    wait_until("the twin's end", || ledger.processes() == 1);
    let files = walkdir::WalkDir::new(ledger.world.path("home")).into_iter().flatten();
    assert_eq!(
        files.filter(|it| it.file_name().to_string_lossy().starts_with("ledger.db")).count(),
        0
    );
    assert_mentions(post(&ledger.live.url, "business").1, &["\"count\": 1"]);
}

#[test]
#[ignore = "needs namespaces, nats-server and python3"]
fn a_worker_is_covered_only_if_it_takes_a_message_from_the_queues_copy() {
    const WORKER: &str = "import socket, sys
broker = socket.create_connection(('localhost', int(sys.argv[1]))).makefile('rwb', 0)
broker.write(b'CONNECT {}\\r\\nSUB jobs 1\\r\\nPING\\r\\n')
for line in broker:
    print(line, flush=True)
    if line.startswith(b'MSG'): broker.write(b'PUB done 2\\r\\nok\\r\\n')";
    let (world, port) = (World::new(), free_port().to_string());
    let mut broker =
        world.daemon("nats", Command::new("nats-server").args(["-a", "127.0.0.1", "-p", &port]));
    broker.wait_for_line("Server is ready");
    let mut worker = world.daemon("worker", Command::new("python3").args(["-c", WORKER, &port]));
    worker.wait_for_line("PONG");
    world.write("worker.pid", worker.id().to_string());
    let run = |subject: &str, awaited: &str, code| {
        world.system(format!(
            r#"components:
  queue: {{ address: 'nats://127.0.0.1:{port}', duplicate: twin }}
  worker: {{ consumes: queue, duplicate: {{ twin: {{ pid_file: worker.pid }} }} }}
tests:
  job:
    covers: [queue, worker]
    steps:
      - exec:
          command: [python3, -c, "import socket; s = socket.create_connection(('127.0.0.1', {port})).makefile('rwb', 0); s.write(b'CONNECT {{}}\\r\\nSUB done 1\\r\\nPUB {subject} 1\\r\\nx\\r\\nPING\\r\\n'); next(it for it in s if it.startswith(b'{awaited}'))"]"#
        ));
        world.insitu("run --json --changed worker").exits(code).test("job")["reason"].take()
    };
    run("jobs", "MSG", 0);
    assert_mentions(
        run("other", "PONG", 3),
        &["it covers worker, but none of its traffic got there"],
    );
    assert!(!worker.log().contains("MSG"));
}

#[test]
#[ignore = "needs root, namespaces and nginx"]
fn settings_that_the_live_process_has_not_loaded_never_pass() {
    let (world, port) = (World::new(), free_port());
    let write = |status: u16| {
        let server = format!("server {{ listen 127.0.0.1:{port}; return {status}; }}");
        world.write("site.conf", server);
    };
    write(500);
    world.write("nginx.conf", "daemon off; pid pid; error_log stderr notice; events {} http { access_log off; include site.conf; }");
    let mut nginx = world.daemon(
        "nginx",
        Command::new("nginx").arg("-p").arg(world.path("")).args(["-c", "nginx.conf"]),
    );
    nginx.wait_for_line("start worker process ");
    let run = |twin: &str, status: u16| {
        world.system(format!(
            "components: {{ web: {{ address: 'http://127.0.0.1:{port}', duplicate: {{ twin: {{ {twin} }} }} }} }}
tests: {{ t: {{ covers: web, steps: {{ http: {{ method: POST, path: / }}, expect: {{ status: {status} }} }} }} }}"
        ));
        world.insitu("run --json").test("t")
    };
    assert_eq!(run("", 500)["verdict"], "pass");
    write(200);
    let edited = fs::File::open(world.path("site.conf")).unwrap();
    edited.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(1)).unwrap();
    assert_mentions(&run("", 200)["reason"], &["site.conf has changed", "`reloads: true`"]);
    assert_eq!(run("reloads: true", 200)["verdict"], "pass");
    nginx.signal(Signal::TERM);
    nginx.wait();
}

#[test]
#[ignore = "needs root, namespaces, python3 and sqlite3"]
fn a_program_finds_what_the_twin_wrote_and_no_reply_shows_its_password() {
    for user in [0, NOBODY] {
        let ledger = Ledger::start(user, "delete");
        ledger.world.system(format!(
            "components: {{ ledger: {{ address: '{}', duplicate: twin }} }}
tests:
  finds:
    covers: ledger
    steps:
      - http: {{ method: POST, path: /, body: test }}
      - {{ exec: {{ command: [sqlite3, ledger.db, select note from notes] }}, expect: {{ stdout: {{ contains: test }} }} }}
  shows:
    covers: ledger
    steps: {{ http: {{ method: POST, path: /, body: settings }}, expect: {{ json: {{ $.store: other }} }} }}",
            ledger.live.url
        ));
        let ran = ledger.world.insitu_on(Machine::Namespaces, user, "run --json").exits(1);
        assert_eq!(ran.test("finds")["verdict"], "pass", "{}", ran.stdout);
        assert!(
            ran.stdout.contains("db://me:***@db") && !ran.stdout.contains("hunter2"),
            "{}",
            ran.stdout
        );
    }
}

#[test]
#[ignore = "needs root, namespaces and python3"]
fn a_busy_database_without_a_log_is_locked_only_if_the_file_allows_it() {
    const WRITER: &str = "import sqlite3
database = sqlite3.connect('ledger.db', timeout=float(input()), isolation_level=None)
database.executescript('pragma synchronous = off; create table filler as select zeroblob(40000000) as zeros')
print('ready', flush=True)
while True: database.execute('update total set count = count + 1')";
    for (timeout, twin) in [(0, "twin"), (60, "{ twin: { waits_for_locks: true } }")] {
        let ledger = Ledger::start(0, "delete");
        let mut writer = Command::new("python3");
        writer
            .args(["-c", &WRITER.replace("input()", &timeout.to_string())])
            .current_dir(ledger.world.path(""));
        let mut writer = ledger.world.daemon("writer", &mut writer);
        writer.wait_for_line("ready");
        ledger.write(twin, "test", "$.currency: EUR");
        ledger.world.system(ledger.world.read("insitu.yaml").replace("repeat: 3", "repeat: 20"));
        let test = ledger.world.insitu("run --json").test("writes");
        // A writer that the machine starves leaves time for a copy without a lock.
        if timeout > 0 || test["verdict"] != "inconc" {
            assert_eq!(test["verdict"], "pass", "{test}");
        } else {
            assert_mentions(&test["reason"], &["journal_mode=WAL", "`waits_for_locks: true`"]);
        }
        assert!(!writer.has_ended(), "{}", writer.log());
    }
}
