//! The gate's process as a proxy: restarts, signals, limits, and beside nginx.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::support::{Daemon, Signal, Traffic, World, assert_mentions, binary, get, wait_until};

/// On a port that a later gate can name.
fn gate_on_free_port(world: &World, upstream: &str) -> Daemon {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    world.gate_on("archive", &address.to_string(), upstream)
}

/// A request that stays open until one more byte is sent.
fn begin_upload(gate: &Daemon) -> TcpStream {
    let mut stream = TcpStream::connect(gate.authority()).unwrap();
    let head = "POST /notes HTTP/1.1\r\nHost: a\r\nConnection: close\r\nExpect: 100-continue";
    write!(stream, "{head}\r\nContent-Length: 1\r\n\r\n").unwrap();
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    stream
}

#[track_caller]
fn finish_upload(mut stream: TcpStream) {
    stream.write_all(b"x").unwrap();
    assert_mentions(std::io::read_to_string(stream).unwrap(), &["HTTP/1.1 200"]);
}

/// `insitu gate`, started by a shell after `set_up`.
fn gate_after(world: &World, wrapper: &[&str], set_up: &str, upstream: &str) -> Daemon {
    let script =
        format!("{set_up}; exec \"$0\" gate archive --listen 127.0.0.1:0 --upstream {upstream}");
    let mut command = Command::new("env");
    command.args(wrapper).args(["sh", "-c", &script]).arg(binary());
    world.daemon("gate", command.env("INSITU_HOME", world.path("home"))).listening()
}

#[test]
fn a_stopped_gate_frees_its_port_at_once_and_still_finishes_its_requests() {
    let world = World::new();
    let notes = world.notes("archive", "");
    let mut gate = gate_on_free_port(&world, &notes.url);
    let upload = begin_upload(&gate);
    gate.signal(Signal::TERM);
    assert!(gate.wait().success());
    let next = world.gate_on("archive", gate.authority(), &notes.url);
    assert_eq!(get(&format!("{}/health", next.url)).0, 200);
    finish_upload(upload);
}

#[test]
fn a_successor_takes_the_port_over_and_no_request_fails() {
    let world = World::new();
    let notes = world.notes("archive", "");
    let mut gate = gate_on_free_port(&world, &notes.url);
    let traffic = Traffic::start(&gate.url);
    for _ in 0..3 {
        let next = world.gate_on("archive", gate.authority(), &notes.url);
        assert!(std::mem::replace(&mut gate, next).wait().success());
        traffic.wait_to_go_on();
    }
    let other = format!("gate other --listen {} --upstream {}", gate.authority(), notes.url);
    assert_mentions(world.insitu(&other).stderr, &["cannot listen"]);
    traffic.assert_unharmed(&[&notes.url]);
}

#[test]
#[ignore = "needs user namespaces"]
fn in_a_container_a_stopped_gate_serves_until_it_exits() {
    let world = World::new();
    let notes = world.notes("archive", "");
    let container = ["unshare", "-Urp", "--kill-child"];
    let mut gate = gate_after(&world, &container, "true", &notes.url);
    let upload = begin_upload(&gate);
    let children = format!("kill $(cat /proc/{0}/task/{0}/children)", gate.id());
    assert!(Command::new("sh").args(["-c", &children]).status().unwrap().success());
    wait_until("the shutdown", || world.path("home/gates").read_dir().unwrap().count() == 1);
    assert_eq!(get(&format!("{}/health", gate.url)).0, 200);
    finish_upload(upload);
    assert!(gate.wait().success());
}

#[test]
fn requests_are_served_up_to_the_file_limit_and_past_it_the_log_says_why_they_wait() {
    let world = World::new();
    let notes = world.notes("archive", "");
    let mut gate = gate_after(&world, &[], "ulimit -n 264", &notes.url);
    let mut uploads: Vec<_> = (0..100).map(|_| begin_upload(&gate)).collect();
    let url = format!("{}/health", gate.url);
    let waiting = std::thread::spawn(move || get(&url).0);
    gate.wait_for_line("the limit of 264 open files is reached");
    finish_upload(uploads.pop().unwrap());
    assert_eq!(waiting.join().unwrap(), 200);

    drop(uploads);
    let _idle: Vec<_> = (0..200).map(|_| TcpStream::connect(gate.authority()).unwrap()).collect();
    assert_eq!(get(&format!("{}/health", gate.url)).0, 200);
}

#[test]
fn sighup_reloads_certificates_and_keeps_the_old_if_the_new_are_unusable() {
    let world = World::new();
    let notes = world.notes("archive", "");
    let renew = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        world.write("own.pem", made.cert.pem());
        world.write("key.pem", made.signing_key.serialize_pem());
    };
    let gate = |options: String| {
        let mut command = world.command(&format!("gate archive --listen 127.0.0.1:0 {options}"));
        world.daemon("gate", &mut command).listening()
    };
    renew();
    let mut secure = gate(format!("--upstream {} --tls-cert own.pem --tls-key key.pem", notes.url));
    let mut front =
        gate(format!("--upstream https://{} --upstream-ca own.pem", secure.authority()));
    let url = format!("{}/health", front.url);

    renew();
    secure.signal(Signal::HUP);
    secure.wait_for_line("reloaded the certificates");
    assert_eq!(get(&url).0, 502);
    front.signal(Signal::HUP);
    front.wait_for_line("reloaded the certificates");
    world.write("key.pem", "");
    secure.signal(Signal::HUP);
    assert_mentions(secure.wait_for_line("keeping the old certificates"), &["key.pem"]);
    assert_eq!(get(&url).0, 200);
}

/// uvicorn believes `X-Forwarded-For` from 127.0.0.1 alone. The addresses are in a new namespace.
const REMOTE_CALLERS: &str = r#"
ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add 192.0.2.9/32 dev lo
ip address add 2001:db8::1/128 dev lo nodad
cat >who.py <<'END'
async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    passed = dict(scope["headers"])[b"x-forwarded-for"]
    await send({"type": "http.response.body", "body": b"%s %s\n" % (scope["client"][0].encode(), passed)})
END
uvicorn --port 9000 --lifespan off who:app >&2 &
"$0" gate archive --listen '[::]:8000' --upstream http://127.0.0.1:9000 &
ask() { curl -fsg --noproxy '*' -H 'X-Forwarded-For: 9.9.9.9' "$@"; }
until ask 127.0.0.1:8000; do sleep 0.1; done
ask --interface 192.0.2.9 192.0.2.1:8000
ask '[2001:db8::1]:8000'
"#;

#[test]
#[ignore = "needs user namespaces, ip, curl and uvicorn"]
fn a_remote_caller_does_not_look_local_to_uvicorn() {
    let world = World::new();
    let mut command = Command::new("unshare");
    command.args(["-Urnp", "--kill-child", "sh", "-ec", REMOTE_CALLERS]).arg(binary());
    command.current_dir(world.path("")).env("INSITU_HOME", world.path("home"));
    let seen = world.start_command(&mut command).finish().exits(0).stdout;
    assert_eq!(seen, "9.9.9.9 9.9.9.9\n192.0.2.1 192.0.2.9\n192.0.2.1 2001:db8::1\n");
}

#[test]
#[ignore = "needs nginx, node, uvicorn and gunicorn"]
fn the_gate_alters_nothing_and_fails_no_more_requests_than_nginx() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gate/differential.py");
    let mut command = Command::new("python3");
    command.args(["-B", script]).arg(binary()).args(["--requests", "20000"]);
    assert!(command.status().unwrap().success());
}
