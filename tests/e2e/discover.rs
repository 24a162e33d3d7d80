//! Calls that the file leaves out: found by `discover`, by a coordinator, and around a live write.

use serde_json::Value;

use crate::support::{
    Api, Daemon, Traffic, World, assert_mentions, during, get, notes_at, post, wait_for, wait_until,
};

/// The note waits at `mail` for a while, so the connection is not one of the shortest.
const WRITE: &str = "write: { covers: front, linger: 1ms, steps: { http: { method: POST, path: /notes, body: 'test@mail?' } } }";

/// Each as `from→to`, and with a `!` if it is undeclared.
pub fn calls(list: &Value) -> String {
    let call = |it: &Value| {
        let [from, to] = ["from", "to"].map(|end| it[end].as_str().unwrap());
        format!("{from}→{to}{}", if it["declared"] == false { "!" } else { "" })
    };
    Vec::from_iter(list.as_array().unwrap().iter().map(call)).join(" ")
}

/// A test-aware `front` that calls `mail`, which the file does not say.
struct Hidden {
    front: Daemon,
    mail: Daemon,
    world: World,
}

impl Hidden {
    fn start(world: World, options: &str) -> Self {
        let mail = world.notes("mail", &format!("--watched-in {}", world.path("").display()));
        let front = world.notes("front", &format!("--aware --calls {} {options}", mail.url));
        world.system(format!(
            "components:
  front: {{ address: '{}', test_aware: true }}
  mail: {{ address: '{}' }}
tests:
  {WRITE}
  reads: {{ covers: front, steps: {{ http: /health }} }}",
            front.url, mail.url
        ));
        Self { front, mail, world }
    }

    fn write(&self) -> Value {
        self.world.insitu("run --json --test write").exits(3).test("write")["reason"].clone()
    }
}

#[test]
fn short_calls_and_those_through_a_gate_are_found_and_written_into_the_file() {
    let world = World::new();
    let [db, mail, idle, outside] = ["db", "mail", "idle", "outside"].map(|it| world.notes(it, ""));
    let back = world.notes("back", &format!("--calls {}", db.url));
    let gate = world.gate("back", &back.url);
    let callees = [&gate, &mail, &outside].map(|it| format!("--calls {}", it.url));
    let front = world.notes("front", &callees.join(" "));
    let file = |of_front: &str, of_back: &str| {
        format!(
            "# The shop.
components:
  front:
    address: {}   # public
    calls: [back, idle{of_front}]

  back: {{ address: '{}'{of_back} }}
  db: {{ address: '{}' }}
  mail: {{ address: '{}' }}
  idle: {{ address: '{}' }}
  worker: {{}}
",
            front.url,
            gate.url,
            db.url,
            mail.url.replace("127.0.0.1", "localhost"),
            idle.url
        )
    };
    world.system(file("", ""));
    // Another client's connections are nobody's calls.
    let _traffic = [&front, &db, &mail].map(|it| Traffic::start(&it.url));

    let found = wait_for("every call", || {
        let found = world.insitu("discover --for 500ms --json").exits(0).json();
        (found["calls"][2].is_object() && found["outside"][0].is_object()).then_some(found)
    });
    assert_eq!(calls(&found["calls"]), "back→db! front→back front→mail!");
    assert_eq!(calls(&found["never_seen"]), "front→idle");
    assert_eq!(
        found["outside"],
        serde_json::json!([{ "from": "front", "address": outside.authority() }])
    );
    assert_eq!(found["unwatched"][0]["component"], "worker");
    assert_eq!(
        (found["unwatched"][1].clone(), world.read("insitu.yaml")),
        (Value::Null, file("", ""))
    );

    wait_until("the file", || {
        world.insitu("discover --for 500ms --write").exits(0);
        world.read("insitu.yaml") == file(", mail", ", calls: [db]")
    });
    world.insitu("discover --for 2h").exits(2);
}

#[test]
fn without_a_file_one_is_drafted_from_what_listens() {
    let world = World::new();
    let back = world.notes("back", "");
    let gate = world.gate("ledger", &back.url);
    let front = world.notes("front", &format!("--calls {}", gate.url));
    let _traffic = Traffic::start(&front.url);
    let ledger = wait_for("the call", || {
        let _ = std::fs::remove_file(world.path("insitu.yaml"));
        world.insitu("discover --for 500ms").exits(0);
        let system = insitu_config::load(&world.path("insitu.yaml")).unwrap().system;
        let is_front = |it: &&insitu_model::Component| {
            it.first_address().is_some_and(|it| it.authority() == front.authority())
        };
        let callee = system.components.values().find(is_front).unwrap().calls.first()?;
        Some((callee.clone(), system.components[callee].first_address().unwrap().to_string()))
    });
    assert_eq!(ledger, ("ledger".into(), gate.url.clone()));
}

#[test]
fn a_call_that_the_probe_provokes_bars_the_write() {
    let hidden = Hidden::start(World::new(), "");
    assert_mentions(hidden.write(), &["nothing was written", "`calls: [mail]`"]);
    assert_eq!(notes_at(&hidden.mail.url), [""; 0]);
}

#[test]
fn a_call_that_the_test_makes_first_denies_the_pass_and_bars_later_writes() {
    let hidden = Hidden::start(World::new(), "--shallow-probe");
    assert_mentions(hidden.write(), &["may have got to the live mail", "`calls: [mail]`"]);
    assert_mentions(hidden.write(), &["cannot be isolated", "`calls: [mail]`"]);
    wait_until("the one leak", || notes_at(&hidden.mail.url).len() == 1);
    hidden.world.insitu("run --test reads").exits(0);
    assert_mentions(hidden.world.insitu("clear front").exits(0).stdout, &["front → mail"]);
    assert_eq!(hidden.world.insitu("plan --json").json()["skipped"], serde_json::json!([]));
}

#[test]
fn a_call_that_business_has_open_bars_the_write() {
    let hidden = Hidden::start(World::new(), "--shallow-probe");
    assert!(
        std::process::Command::new("mkfifo")
            .arg(hidden.world.path("go"))
            .status()
            .unwrap()
            .success()
    );
    let url = format!("{}/notes", hidden.front.url);
    let business = std::thread::spawn(move || post(&url, "business@mail"));
    hidden.world.wait_for_file("reached");
    assert_mentions(hidden.write(), &["nothing was written", "front was seen to call mail"]);
    hidden.world.write("go", "x");
    business.join().unwrap();
    assert_eq!(notes_at(&hidden.mail.url), ["business@mail"]);
}

#[test]
fn declared_calls_outside_hosts_and_the_clients_of_others_do_not_cost_the_pass() {
    let world = World::new();
    let [back, collector, mail] =
        ["back", "collector", "mail"].map(|it| world.notes(it, "--aware"));
    let front = world
        .notes("front", &format!("--aware --calls back={} --calls {}", back.url, collector.url));
    world.system(format!(
        "components:
  front: {{ address: '{}', test_aware: true, calls: back }}
  back: {{ address: '{}', test_aware: true }}
  mail: {{ address: '{}' }}
tests:
  {WRITE}
  reads: {{ covers: mail, steps: {{ repeat: 20, http: /health }} }}",
        front.url, back.url, mail.url
    ));
    let traffic = Traffic::start(&front.url);
    world.insitu("run").exits(0);
    // At a quiet bystander, a connection of unknown owner does count against the test.
    let visit = || drop(get(&format!("{}/health", mail.url)));
    (0..300).for_each(|_| visit());
    during(visit, || world.insitu("run --test write").exits(0));
    traffic.assert_unharmed(&[&back.url]);
}

#[test]
fn a_coordinator_shows_an_undeclared_call_and_plans_with_it_until_it_is_declared() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agent = world.agent("only", "");
    let Hidden { front, mail: _mail, world } = &Hidden::start(world, "--shallow-probe");
    let file = world.read("insitu.yaml");
    world.system(file.replace(WRITE, ""));
    world.insitu("apply");
    world.system(&file);
    let plan = || world.insitu("plan --json --changed mail").exits(0).json();
    assert_eq!(plan()["affected"], serde_json::json!(["mail"]));

    let api = Api::of(world);
    wait_until("the mark", || {
        post(&format!("{}/notes", front.url), "business@mail?");
        api.read("/systems/default/marks").to_string().contains("undeclared-call")
    });
    assert_eq!(plan()["tests"][0]["name"], "reads");
    assert_mentions(&plan()["skipped"], &["write", "`calls: [mail]`"]);
    assert_mentions(
        api.get("/console/system?name=default").1,
        &["front makes an undeclared call to mail"],
    );

    world.system(file.replace("test_aware: true", "test_aware: true, reads: mail"));
    assert_eq!(plan()["skipped"], serde_json::json!([]));
}

#[test]
#[ignore = "needs root, tracefs and python3"]
fn root_sees_a_call_that_leaves_no_socket_behind() {
    // A child resets the connection at once, which the kernel then forgets, and ends.
    const SERVICE: &str = "import http.server as web, os, socket, struct, sys
class Handler(web.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header('x-insitu-test', self.headers.get('x-insitu-test', ''))
        self.end_headers()
    def do_POST(self):
        if not os.fork():
            with socket.create_connection(('127.0.0.1', int(sys.argv[1]))) as call:
                call.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
            os._exit(0)
        os.wait()
        self.do_GET()
server = web.HTTPServer(('127.0.0.1', 0), Handler)
print(f'listening on 127.0.0.1:{server.server_port}', flush=True)
server.serve_forever()";
    let (world, listener) = (World::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mail = listener.local_addr().unwrap();
    let mut python = std::process::Command::new("python3");
    let front = world.daemon("front", python.args(["-c", SERVICE, &mail.port().to_string()]));
    let front = front.listening();
    for _ in 0..10 {
        world.system(format!(
            "components: {{ front: {{ address: '{}', test_aware: true }}, mail: {{ address: 'tcp://{mail}' }} }}
tests: {{ write: {{ covers: front, linger: 1ms, steps: {{ http: {{ method: POST, path: / }} }} }} }}",
            front.url
        ));
        assert_mentions(world.insitu("run").exits(3).stdout, &["front was seen to call mail"]);
        world.insitu("clear front").exits(0);
    }
}

/// A test-aware `front`. With `evicts` it has a connection to `mail` among hundreds of other sockets,
/// and closes it at the probe. Otherwise it starts a worker, which fills a pool before it listens.
const POOLING: &str = "import http.server as web, os, socket, sys
class Handler(web.BaseHTTPRequestHandler):
    def do_GET(self):
        if 'x-insitu-test' in self.headers: pool.clear()
        self.send_response(200)
        self.send_header('x-insitu-test', self.headers.get('x-insitu-test', ''))
        self.end_headers()
    do_POST = do_GET
connect = lambda count: [socket.create_connection(('127.0.0.1', int(sys.argv[2]))) for _ in range(count)]
if sys.argv[1] == 'evicts':
    others, pool = [socket.socket(socket.AF_UNIX) for _ in range(900)], connect(1)
else:
    (port, tell), pool = os.pipe(), []
    if not os.fork():
        os.close(port)
        pool, worker = connect(200), socket.create_server(('127.0.0.1', 0))
        os.write(tell, b'%d' % worker.getsockname()[1])
        sys.exit(pool[0].recv(1))
    open('worker', 'wb').write(os.read(port, 5))
server = web.HTTPServer(('127.0.0.1', 0), Handler)
print(f'listening on 127.0.0.1:{server.server_port}', flush=True)
server.serve_forever()";

#[test]
#[ignore = "needs python3"]
fn a_pooled_connection_counts_for_the_component_that_holds_it() {
    for role in ["evicts", "starts"] {
        let world = World::new();
        let mail = world.notes("mail", "");
        let port = mail.authority().rsplit(':').next().unwrap().to_owned();
        let mut python = std::process::Command::new("python3");
        python.args(["-c", POOLING, role, &port]).current_dir(world.path(""));
        let front = world.daemon("front", &mut python).listening();
        let worker = (role == "starts").then(|| {
            format!(
                "worker: {{ address: 'tcp://127.0.0.1:{}', calls: mail }}",
                world.read("worker")
            )
        });
        world.system(format!(
            "components:
  front: {{ address: '{}', test_aware: true }}
  mail: {{ address: '{}' }}
  {}
tests: {{ write: {{ covers: front, linger: 1ms, steps: {{ http: {{ method: POST, path: / }} }} }} }}",
            front.url,
            mail.url,
            worker.as_deref().unwrap_or_default()
        ));
        let run = world.insitu("run").exits(if worker.is_some() { 0 } else { 3 });
        let is_barred = run.stdout.contains("nothing was written, as front was seen to call mail");
        assert_eq!(is_barred, worker.is_none(), "{}", run.stdout);
    }
}
