//! From a Compose project or manifests to a first verdict.

use std::{net::TcpListener, process::Command};

use crate::support::*;

#[test]
fn a_derived_file_passes_its_first_run_and_is_never_overwritten() {
    let world = World::new();
    let web = world.notes("web", "");
    let port = web.url.rsplit(':').next().unwrap();
    world.write("app/.env", format!("PORT={port}"));
    world.write(
        "app/compose.yaml",
        "services: { web: { ports: ['$PORT:80'], healthcheck: { test: curl -f localhost/health } } }",
    );
    let init = world.insitu("init --from app --json").exits(0);
    assert_eq!(init.json()["read"], serde_json::json!(["app/.env", "app/compose.yaml"]));
    assert_mentions(init.stderr, &["warning:", "no dependencies"]);
    assert_eq!(world.insitu("run --json").exits(0).test("web-is-healthy")["verdict"], "pass");

    assert_mentions(world.insitu("init --from app").exits(2).stderr, &["exists"]);
    world.write("app/compose.insitu.yaml", "mine");
    world.insitu("init --from app --gates -f other.yaml").exits(2);
    assert!(world.read("app/compose.insitu.yaml") == "mine" && !world.path("other.yaml").exists());
    assert_mentions(world.insitu("init --from absent -f other.yaml").exits(2).stderr, &["absent"]);
}

#[test]
fn gates_are_added_to_an_existing_file_one_by_one() {
    let world = World::new();
    let service = |name| {
        format!("  {name}: {{ expose: [80], healthcheck: {{ test: curl -f localhost/health }} }}\n")
    };
    world.write("compose.yaml", format!("services:\n{}{}", service("api"), service("web")));
    world.insitu("init --from .").exits(0);
    let mine = world.read("insitu.yaml").replace("  web:\n", "  web:\n    version: '7'  # mine\n");
    world.write("insitu.yaml", &mine);
    let addresses = || {
        let system = insitu_config::load(&world.path("insitu.yaml")).unwrap().system;
        ["api", "web"].map(|name| system.components[name].first_address().map(|it| it.port()))
    };
    world.insitu("init --from . --gates web").exits(0);
    assert_eq!(addresses(), [None, Some(18100)]);
    world.write(".env", "COMPOSE_FILE=compose.yaml:compose.insitu.yaml");
    world.insitu("init --from . --gates api").exits(0);
    assert_eq!(addresses(), [Some(18100), Some(18101)]);
    assert_mentions(world.read("compose.insitu.yaml"), &["api-gate:", "web-gate:"]);
    let extended = world.read("insitu.yaml");
    assert_eq!(
        Vec::from_iter(extended.lines().filter(|it| !it.contains("address: "))),
        Vec::from_iter(mine.lines())
    );

    let edited = world.read("compose.insitu.yaml").replace("35s", "50s");
    world.write("compose.insitu.yaml", &edited);
    assert_mentions(world.insitu("init --from . --gates api").exits(2).stderr, &["move it away"]);
    assert!(world.read("compose.insitu.yaml") == edited && world.read("insitu.yaml") == extended);
}

#[test]
fn check_says_what_a_writing_test_would_need() {
    let world = World::new();
    world.system(
        "components:
  web: { address: 'http://web', calls: [db], test_aware: true }
  db: { address: 'redis://db' }",
    );
    assert_mentions(
        world.insitu("check").exits(0).stdout,
        &["read-only, tag", "can reach db", "write to db", "duplicate:"],
    );
    let json = world.insitu("check --json").exits(0).json();
    assert_eq!(json["advice"][0]["holds"], serde_json::json!(["read-only", "tag"]));
    assert_eq!(json["advice"][1]["options"][0]["technique"], "duplicate");
}

/// One image with insitu, nginx and Redis, made of this machine's files.
const MAKE_IMAGE: &str = r#"set -e
mkdir -p image/bin image/etc image/tmp; cd image; cp "$1" bin/insitu
for program in nginx redis-server redis-cli; do cp "$(command -v $program)" bin/; done
echo root:x:0:0::/: > etc/passwd; echo root:x:0: > etc/group
for library in $(ldd bin/* | grep -o '/[^ ]* (' | tr -d '(' | sort -u); do cp --parents "$library" .; done
tar -c . | docker import -c 'ENV PATH=/bin' -c 'ENTRYPOINT ["insitu"]' - "$2""#;

const SHOP: &str = r#"x-nginx: &nginx
  image: $INSITU_IMAGE
  entrypoint: [nginx, -e, stderr, -c, /site.conf]
  stop_signal: SIGKILL
services:
  front:
    <<: *nginx
    volumes: [./front.conf:/site.conf]
    ports: ["127.0.0.1:$FRONT_PORT:80"]
    links: [api]
  api:
    <<: *nginx
    volumes: [./api.conf:/site.conf]
    ports: ["127.0.0.1:$API_PORT:80"]
    environment: { CACHE_URL: "redis://cache" }
  cache:
    image: $INSITU_IMAGE
    entrypoint: [redis-server, --save, ""]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 1s, timeout: 30s }
"#;

fn site(location: &str) -> String {
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = kinds.map(|kind| format!("{kind}_temp_path /tmp/{kind};")).concat();
    format!(
        "daemon off; master_process off; user root; pid /tmp/pid; events {{}}
        http {{ access_log off; {folders} server {{ listen 80; location / {{ {location} }} }} }}"
    )
}

/// Removes the project's containers and its image when it is dropped.
struct Project<'a> {
    world: &'a World,
    name: String,
}

impl Project<'_> {
    fn start(&self, program: &str, arguments: &[&str]) -> Started {
        let mut command = Command::new(program);
        self.world.start_command(command.args(arguments).current_dir(self.world.path("")))
    }

    #[track_caller]
    fn compose(&self, arguments: &str) {
        self.start("docker-compose", &Vec::from_iter(arguments.split(' '))).finish().exits(0);
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        self.start("docker-compose", &["down", "--remove-orphans", "--timeout", "0"]).finish();
        self.start("docker", &["rmi", &self.name]).finish();
    }
}

#[test]
#[ignore = "needs docker, docker-compose, nginx and redis-server"]
fn a_compose_project_gets_tests_and_a_gate_between_its_containers() {
    let world = World::new();
    let project = Project { world: &world, name: world.marker().replace('.', "").to_lowercase() };
    let name = &project.name;
    project
        .start("sh", &["-c", MAKE_IMAGE, "sh", binary().to_str().unwrap(), name])
        .finish()
        .exits(0);
    // An import needs the published ports in the file, so the engine cannot choose them.
    let [front, api] = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|free| free.local_addr().unwrap().port());
    world.write(
        ".env",
        format!(
            "COMPOSE_PROJECT_NAME={name}\nINSITU_IMAGE={name}\nFRONT_PORT={front}\nAPI_PORT={api}"
        ),
    );
    world.write("compose.yaml", SHOP);
    world.write("front.conf", site("proxy_pass http://api;"));
    world.write("api.conf", site("return 200 live;"));

    let init = world.insitu("init --from . --gates api").exits(0);
    let up = "-f compose.yaml -f compose.insitu.yaml up -d";
    assert_mentions(init.stdout, &["3 components, 2 calls", up]);
    project.compose(up);
    let first = world.insitu("run --json").exits(0).json();
    assert_eq!(first["tests"].as_array().unwrap().len(), 3);

    // Only a gate between the two containers can lead the live front's call to the stub.
    let writing = "tests:
  order:
    covers: [front, api]
    steps: [{ http: { method: POST, path: / }, expect: { body: copy } }]\n";
    let system = (world.read("insitu.yaml").replace("tests:\n", writing))
        .replace("    duplicate: twin\n", "")
        .replace("    calls:\n      - api", "    forwards_tag: true\n    calls:\n      - api")
        .replace(
            "    calls:\n      - cache",
            "    duplicate: { stub: [{ body: copy }] }\n    calls:\n      - cache",
        );
    world.system(system);
    let order = world.insitu("run --test order --json").exits(0).test("order");
    assert_eq!(order["isolation"]["api"], "duplicate");
    let mut business = http().get(format!("http://127.0.0.1:{front}")).call().unwrap();
    assert_eq!(business.body_mut().read_to_string().unwrap(), "live");

    project.compose("kill cache");
    world.system(world.read("insitu.yaml").replace("eventually: 20s", ""));
    world.insitu("run --test cache-is-healthy").exits(1);
}
