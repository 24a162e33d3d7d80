//! A component's `tls`, wherever insitu connects for it.

use std::process::Command;

use crate::support::{Daemon, Site, World, assert_mentions, free_port, get};

const TLS: &str = "ca: own.pem, cert: own.pem, server_name: svc";
const CURL: &str =
    "exec: { command: [curl, -fsS, '{{ address }}/version'] }, expect: { stdout: v1 }";

/// It repeats the tag, and with a file `keep` also the last one that it saw.
const AWARE: &str = r#"
import http.server, os, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server.tag = self.headers.get("x-insitu-test", server.tag if os.path.exists("keep") else "")
        self.send_response(200)
        self.send_header("x-insitu-test", server.tag)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"v1")
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("own.pem", "own.key")
server.socket, server.tag = tls.wrap_socket(server.socket, server_side=True), ""
print("port", server.server_port, flush=True)
server.serve_forever()
"#;

fn openssl(world: &World, arguments: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(arguments.split(' ')).current_dir(world.path(""));
    command
}

fn self_sign(world: &World, name: &str) {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout own.key";
    let request = format!("req -x509 {key} -subj /CN={name} -out own.pem");
    assert!(openssl(world, &request).output().unwrap().status.success());
}

/// It has a certificate for `svc`, and wants one of each client.
fn server(world: &World) -> (Daemon, String) {
    self_sign(world, "svc");
    world.write("version", "v1");
    let socket = format!("127.0.0.1:{}", free_port());
    let serve = format!("s_server -accept {socket} -cert own.pem -key own.key -Verify 1 -WWW");
    let mut server = world.daemon("openssl", &mut openssl(world, &serve));
    server.wait_for_line("ACCEPT");
    (server, format!("https://{socket}"))
}

#[test]
#[ignore = "needs openssl and curl"]
fn probes_and_programs_reach_a_component_with_its_own_authority() {
    let site = Site::start();
    let (_server, url) = server(&site.world);
    let system = |tls: &str, keys: &str, patience: &str| {
        format!(
            "
ready_within: {patience}
components:
  web: {{ address: '{url}', tls: {{ {tls} }}, ready: /version, {keys} }}
tests:
  t: {{ covers: web, read_only: true, steps: {{ {CURL} }} }}"
        )
    };
    site.apply(&system(&format!("{TLS}, key: own.key"), "watch: { version: /version }", "60s"), 0);
    site.wait_for_baselines(1);
    let keyless = system(&format!("{TLS}, key: '{{{{ secret.GONE }}}}'"), "version: 2", "0s");
    assert_mentions(site.apply(&keyless, 3), &["the secret GONE is missing"]);
    let untrusted = system("", "version: 3", "0s");
    assert_mentions(site.apply(&untrusted, 3), &["not signed by a trusted authority"]);
}

#[test]
#[ignore = "needs openssl, curl and Python"]
fn a_sealed_program_and_a_gate_get_through_and_a_kept_tag_is_seen() {
    let world = World::new();
    self_sign(&world, "127.0.0.1");
    let mut python = Command::new("python3");
    let mut server = world.daemon("aware", python.args(["-c", AWARE]).current_dir(world.path("")));
    let url = format!("https://127.0.0.1:{}", server.wait_for_line("port "));
    world.system(format!(
        "
components: {{ web: {{ address: '{url}', tls: {{ ca: own.pem }}, test_aware: true }} }}
tests: {{ t: {{ covers: web, steps: {{ {CURL} }} }} }}"
    ));
    assert_eq!(world.insitu("run --json").exits(0).test("t")["isolation"]["web"], "tag");
    world.write("keep", "");
    assert_mentions(world.insitu("run").exits(3).stdout, &["keeps the tag"]);

    let app = world.notes("app", "");
    world.system(format!(
        "
components:
  web: {{ address: '{url}', tls: {{ ca: own.pem }} }}
  app:
    address: {}
    reads: web
    duplicate: {{ command: [$NOTES, --port, '{{{{ port }}}}'], seed: [curl, -fsS, '{url}/version'] }}
tests: {{ t: {{ covers: app, steps: {{ http: {{ method: POST, path: /notes }} }} }} }}",
        app.url
    ));
    world.insitu("run").exits(0);

    let gate = format!("gate web --listen 127.0.0.1:0 --upstream {url} --upstream-ca own.pem");
    let gate = world.daemon("gate", &mut world.command(&gate)).listening();
    assert_eq!(get(&gate.url), (200, "v1".into()));
}
