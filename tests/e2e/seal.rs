//! What a sealed program can reach, on each kind of machine.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::Path,
    process::Command,
};

use serde_json::{Map, Value, json};

use crate::support::*;

const SEALED: [(Machine, u32); 5] = [
    (Machine::Namespaces, 0),
    (Machine::Namespaces, NOBODY),
    (Machine::Landlock, 0),
    (Machine::Landlock, NOBODY),
    (Machine::Container, NOBODY),
];

/// Each script becomes a writing test that enters at a stub of `pay`.
fn write_scripts(world: &World, components: Value, scripts: &[(&str, String)]) {
    let test = |script| {
        let program = format!("import os, socket, urllib.request as web\n{script}");
        let post = json!({ "http": { "method": "POST", "path": "/" } });
        json!({ "covers": "pay", "steps": [post, { "exec": { "command": ["python3", "-c", program] } }] })
    };
    let tests: Map<_, _> =
        scripts.iter().map(|(name, script)| ((*name).into(), test(script))).collect();
    world.system(json!({ "components": components, "tests": tests }).to_string());
}

fn stub_at(address: &str) -> Value {
    json!({ "address": address, "duplicate": { "stub": [{ "status": 201 }] } })
}

#[test]
#[ignore = "needs root, namespaces, Landlock and python3"]
fn a_program_reaches_no_live_port_socket_file_or_process() {
    for (machine, user) in SEALED {
        let world = World::new();
        let (pay, other, stranger) = (Puppet::start(), Puppet::start(), Puppet::start());
        let socket = UnixListener::bind(world.path("live.sock")).unwrap();
        socket.set_nonblocking(true).unwrap();
        let file = world.write("live.txt", "business");
        let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
        let (cache, made) =
            (in_memory.path().join("cache"), in_memory.path().with_extension("new"));
        fs::write(&cache, "business").unwrap();
        for path in [in_memory.path(), &cache] {
            std::os::unix::fs::chown(path, Some(user), Some(user)).unwrap();
        }
        let locked = fs::File::open(&file).unwrap();
        locked.lock().unwrap();
        let sleep = &mut world.command_on(machine, user, Command::new("sleep").arg("600"));
        let mut process = world.daemon("sleep", sleep);
        let post = |url: &str| format!("web.urlopen('{url}/write', b'test')");
        let scripts = [
            ("declared", post(&other.url)),
            ("unknown", format!("try: {}\nexcept OSError: pass", post(&stranger.url))),
            ("socket", "socket.socket(socket.AF_UNIX).connect('live.sock')".into()),
            ("file", "open('live.txt', 'w').write('test'); os.remove('live.txt')".into()),
            ("lock", "import fcntl; fcntl.flock(open('live.txt'), fcntl.LOCK_EX | fcntl.LOCK_NB)".into()),
            ("memory-read", format!("assert open({cache:?}).read() == 'business'")),
            ("memory-write", format!("open({cache:?}, 'w').write('test'); os.remove({cache:?})")),
            ("memory-own", format!("import multiprocessing as many; many.Lock(); open({made:?}, 'w')")),
            ("mode", "os.chmod('live.txt', 0)".into()),
            ("process", format!("os.kill({}, 9)", process.id())),
            ("own", "for server in socket.create_server(('127.0.0.1', 0)),: socket.create_connection(server.getsockname())
import tempfile; path = tempfile.mkdtemp() + '/s'; server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
socket.socket(socket.AF_UNIX).connect(path); import subprocess; subprocess.Popen(['sleep', '9']).kill()".into()),
            ("given", format!("assert {}.status == 201", post("' + os.environ['INSITU_ADDRESS'] + '"))),
            ("built-in", format!("assert {}.status == 201", post(&pay.url))),
        ];
        write_scripts(
            &world,
            json!({ "pay": stub_at(&pay.url), "other": { "address": other.url } }),
            &scripts,
        );

        let ran = world.insitu_on(machine, user, "run --json");
        let ends = |name: &str, verdict: &str, parts: &[&str]| {
            let test = ran.test(name);
            assert_eq!(
                test["verdict"], verdict,
                "{name} on {machine:?} as {user}: {}",
                test["reason"]
            );
            assert_mentions(&test["reason"], parts);
        };
        ends("declared", "inconc", &[&other.url[7..], "`calls: [other]`"]);
        ends("unknown", "inconc", &[&stranger.url[7..], "add a component NAME"]);
        ends("socket", "inconc", &["live.sock"]);
        ends("lock", "pass", &[]);
        ends("own", "pass", &[]);
        ends("memory-read", "pass", &[]);
        ends("memory-own", "pass", &[]);
        ends("given", "pass", &[]);
        if machine == Machine::Namespaces {
            ends("file", "pass", &[]);
            ends("memory-write", "pass", &[]);
            ends("process", "fail", &[]);
        } else {
            ends("file", "inconc", &["live.txt", "`shared`"]);
            ends("memory-write", "inconc", &["/dev/shm"]);
            ends("process", "inconc", &["live process"]);
        }
        ends("built-in", if machine == Machine::Container { "inconc" } else { "pass" }, &[]);
        for live in [&pay, &other, &stranger] {
            assert_eq!(live.heard("/write"), [""; 0]);
        }
        assert!(socket.accept().is_err() && !process.has_ended());
        assert_eq!(world.read("live.txt"), "business");
        assert_eq!(fs::read_to_string(cache).unwrap(), "business");
        assert!(!made.exists());
        assert_ne!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0);
    }
}

#[test]
#[ignore = "needs root, namespaces, python3, curl and node"]
fn a_live_name_leads_to_its_stub_over_tls_and_another_is_reported() {
    for user in [0, NOBODY] {
        let world = World::new();
        let run =
            |program: &str| format!("import subprocess; subprocess.run({program}, check=True)");
        let scripts = [
            ("python", "assert web.urlopen('https://pay.example/charges', b'').status == 201".into()),
            ("curl", run("['curl', '-sfd', 'x', 'https://PAY.example/charges']")),
            ("node", run("['node', '-e', 'fetch(`https://pay.example`).then(r => process.exit(r.status - 201))']")),
            ("pinned", "import ssl; web.urlopen('https://pay.example', context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))".into()),
            ("other", "web.urlopen('https://mail.example/send', b'')".into()),
        ];
        write_scripts(&world, json!({ "pay": stub_at("https://pay.example") }), &scripts);
        let ran = world.insitu_on(Machine::Namespaces, user, "run --json").exits(3);
        for name in ["python", "curl", "node"] {
            assert_eq!(ran.test(name)["verdict"], "pass", "{}", ran.test(name));
        }
        assert_mentions(&ran.test("pinned")["reason"], &["did not trust", "pay.example"]);
        assert_mentions(
            &ran.test("other")["reason"],
            &["refused a connection to mail.example:443"],
        );
    }
}

#[test]
#[ignore = "needs root, namespaces, Landlock and python3"]
fn steps_share_private_files_and_a_report_comes_out() {
    for (machine, user) in SEALED {
        let world = World::new();
        fs::create_dir(world.path("artifacts")).unwrap();
        world.system(
            r#"components: { pay: { address: "https://pay.example", duplicate: { stub: [{}] } } }
tests:
  suite:
    covers: pay
    shared: artifacts
    steps:
      - http: { method: POST, path: / }
      - exec: { command: [sh, -c, 'echo "<testsuite><testcase name=\"a\"/></testsuite>" >${TMPDIR:-/tmp}/$INSITU_TAG'] }
      - exec: { command: [sh, -c, 'cat ${TMPDIR:-/tmp}/$INSITU_TAG >report.xml; echo $INSITU_TAG >artifacts/token'], junit: report.xml }"#,
        );
        world.insitu_on(machine, user, "run").exits(0);
        assert_mentions(world.read("report.xml"), &["testcase"]);
        assert!(!Path::new("/tmp").join(world.read("artifacts/token").trim()).exists());
    }
}

#[test]
#[ignore = "needs root, namespaces, Landlock and python3"]
fn the_plan_names_the_seal_and_without_one_the_file_must_allow_that() {
    let world = World::new();
    world.write("ledger.py", include_str!("services/ledger.py"));
    let write = |more: &str| {
        world.system(format!(
            "components:
  app: {{ address: 'http://127.0.0.1:1', duplicate: {{ command: [python3, ledger.py, '{{{{ port }}}}'], files: ledger.py, {more} }} }}
tests: {{ writes: {{ covers: app, steps: {{ http: {{ method: POST, path: / }} }} }} }}"
        ));
    };
    let seal_on = |machine| {
        world.insitu_on(machine, NOBODY, "plan --json").test("writes")["parts"][1]["seal"].take()
    };
    write("");
    assert_eq!(seal_on(Machine::Namespaces), "namespaces");
    assert_eq!(seal_on(Machine::Container), "landlock");
    let refused = world.insitu_on(Machine::Bare, NOBODY, "run --json").exits(3);
    assert_mentions(refused.stdout, &["neither namespaces nor Landlock", "`unconfined: true`"]);
    write("unconfined: true");
    assert_eq!(seal_on(Machine::Bare), "unconfined");
    assert_eq!(seal_on(Machine::Namespaces), "namespaces");
    for machine in [Machine::Namespaces, Machine::Container, Machine::Bare] {
        assert_eq!(
            world.insitu_on(machine, NOBODY, "run --json").test("writes")["verdict"],
            "pass"
        );
    }
}

#[test]
#[ignore = "needs root, namespaces, Landlock, and the examples built"]
fn the_readmes_example_passes_on_each_machine_as_an_ordinary_user() {
    for machine in [Machine::Namespaces, Machine::Container, Machine::Bare] {
        let world = World::new();
        let example = Command::new(binary().with_file_name("examples").join("telemedicine"));
        world.start_command(&mut world.command_on(machine, NOBODY, &example)).finish().exits(0);
    }
}
