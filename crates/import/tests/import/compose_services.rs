//! What a service's keys become: calls, an address and a test.

use crate::project::*;

#[test]
fn addresses_in_settings_become_calls() {
    for (keys, expected) in [
        ("depends_on: [db]", "db"),
        ("depends_on: { db: { condition: service_healthy } }", "db"),
        ("links: ['db:store'], environment: [X=store:1]", "db"),
        ("network_mode: 'service:db'", "db"),
        ("volumes_from: ['db:ro']", "db"),
        ("environment: [X=postgres://cache:cache@db/cache]", "db"),
        ("environment: [X=jdbc:postgresql://DB:5432/x]", "db"),
        ("environment: ['X=mongodb://u:p@db:1,cache:2/x']", "cache db"),
        ("environment: ['X=cache:pw@tcp(db:3306)/x']", "db"),
        ("environment: ['X=Server=db;Database=cache']", "db"),
        ("environment: ['X=dbname=cache host=db']", "db"),
        ("environment: ['X=http://db:80/users/@me']", "db"),
        ("environment: ['X=dns:///db:1']", "db"),
        ("environment: ['X=1@db:9093,2@cache:9093']", "cache db"),
        ("environment: ['X=172.20.0.2#53']", "db"),
        ("environment: [REDIS=cache]", "cache"),
        ("environment: [DB_HOST=main-db]", "db"),
        ("environment: [DB_HOST=primary]", "db"),
        ("environment: [AUTH_URL=http://cache]", "cache"),
        ("environment: [X=host.docker.internal:7000]", "cache"),
        ("command: redis-cli -h cache ping", "cache"),
        ("command: [run, --db-host=db]", "db"),
        ("entrypoint: [sh, -c, 'wait-for db:5432 -- run']", "db"),
        ("environment: ['KAFKA_BROKERS=db,cache']", "cache db"),
        ("environment: ['X=db:1,cache:2']", "cache db"),
        ("command: 'run --cors=http://cache:1,http://cache:2 --db-host db'", "db"),
        ("environment: ['PGRST_DB_SCHEMAS=public,db', 'X=db,cache', DB_SCHEMAS=db]", ""),
        ("environment: ['ALLOWED_HOSTS=db,cache', 'no_proxy=db:1', 'CORS_ORIGINS=http://db']", ""),
        ("environment: ['BASE_IMAGE=db:15', ENABLED_MODULES=cache]", ""),
        ("command: npm run cache", ""),
        ("environment: [POSTGRES_USER=db, POSTGRES_DB=db, POSTGRES_PASSWORD=db]", ""),
        ("environment: [X=/var/lib/db, Y=http://db.example.com, Z=http://app:80]", ""),
    ] {
        let derived = compose(&format!(
            "services:
  app: {{ {keys} }}
  db:
    container_name: main-db
    networks: {{ default: {{ aliases: [primary], ipv4_address: 172.20.0.2 }} }}
  cache: {{ ports: ['7000:6379'] }}"
        ));
        assert_eq!(derived.calls("app"), expected, "{keys}");
    }
}

#[test]
fn addresses_in_mounted_files_become_calls() {
    let calls = |keys: &str, name: &str, text: &str| {
        let compose = format!(
            "services:\n  app: {{ {keys} }}\n  db: {{}}\n  cache: {{}}
configs: {{ own: {{ file: ./etc/app.yml }}, inline: {{ content: 'url: http://cache' }} }}"
        );
        Project::new(&[("compose.yaml", &compose), (name, text)]).import(&Options::default())
    };
    let (file, routes) =
        ("volumes: ['./etc/app.yml:/app.yml:ro']", "routes:\n  - url: http://db:9999/");
    for (text, expected) in [
        (routes, "db"),
        ("targets: ['db:9100', 'cache:9100']", "cache db"),
        ("cors:\n  origins:\n  - http://cache\nupstream:\n  - http://db", "db"),
        ("host = db\nuser = cache", "db"),
        ("upstream cache { server db; }\nproxy_pass http://cache;\nserver_name cache;", "db"),
        ("{\"allowed_origins\": [\"http://cache\", \"http://cache:1\"], \"url\": \"db:1\"}", "db"),
        ("# url: http://db\nsize: 1 # see cache:80\n; host = db", ""),
        ("image: db:15\nbackend: cache\nschemas: [public, db]", ""),
    ] {
        assert_eq!(calls(file, "etc/app.yml", text).calls("app"), expected, "{text}");
    }
    for (keys, name, expected) in [
        ("volumes: [./etc:/etc/app]", "etc/sites/a.conf", "db"),
        ("volumes: [{ type: bind, source: Caddyfile, target: /c }]", "Caddyfile", "db"),
        ("configs: [own, { source: inline }]", "etc/app.yml", "cache db"),
        ("volumes: [./etc:/etc/app]", "etc/README.md", ""),
        ("volumes: [./init.sql:/init.sql]", "init.sql", ""),
        ("volumes: [.:/app]", "etc/app.yml", ""),
        ("volumes: [etc:/etc/app]", "etc/app.yml", ""),
    ] {
        assert_eq!(calls(keys, name, routes).calls("app"), expected, "{keys}");
    }
    assert_mentions(&calls(file, "etc/app.yml", routes).imported.system, &["etc/app.yml:2)"]);
    assert_mentions(calls(file, "other.yml", routes).warnings(), &["etc/app.yml is missing"]);
}

#[test]
fn networks_decide_between_services_with_one_alias() {
    let derived = compose(
        "services:
  app: { environment: [DB_HOST=db], networks: [two] }
  one: { networks: { one: { aliases: [db] } } }
  two: { networks: { two: { aliases: [db] } } }",
    );
    assert_eq!(derived.calls("app"), "two");
}

#[test]
fn gaps_in_the_graph_are_warned_of() {
    assert_mentions(compose("services: { a: {}, b: {} }").warnings(), &["no dependencies at all"]);
    let derived = compose(
        "services:
  app:
    depends_on: [db]
    environment: [PAY=https://pay.example/v1, MAIL_HOST=mail, BIND_ADDR=0.0.0.0, USE_SERVER=true]
  db: {}
  lone: {}",
    );
    assert_eq!(derived.imported.warnings.len(), 3, "{}", derived.warnings());
    assert_mentions(
        derived.warnings(),
        &["yaml:4: app uses pay.example in PAY", "uses mail", "from lone"],
    );
    assert_mentions(&derived.imported.system, &["# Also uses pay.example", "- db # depends_on ("]);
}

#[test]
fn each_form_of_port_gives_its_address() {
    for (keys, expected) in [
        ("ports: [8080:80]", "http://127.0.0.1:8080"),
        ("ports: [22:22]", "tcp://127.0.0.1:22"),
        ("ports: ['10.0.0.5:1:5432']", "postgres://10.0.0.5:1"),
        ("ports: ['0.0.0.0:1:6379/tcp']", "redis://127.0.0.1:1"),
        ("ports: ['[::1]:1:443']", "https://[::1]:1"),
        ("ports: ['::1:1:443']", "https://[::1]:1"),
        ("ports: ['9090-9091:80-81']", "http://127.0.0.1:9090"),
        ("ports: [{ target: 9, published: 1, app_protocol: grpc }]", "grpc://127.0.0.1:1"),
        ("ports: ['53:53/udp', '1:80']", "http://127.0.0.1:1"),
        (
            "ports: ['1:9', '2:7'], healthcheck: { test: 'curl -f localhost:7' }",
            "http://127.0.0.1:2",
        ),
        ("network_mode: host, expose: [8080]", "http://127.0.0.1:8080"),
        ("ports: ['53:53', '1:80']", "http://127.0.0.1:1"),
        ("ports: [80]", ""),
        ("ports: ['127.0.0.1::80']", ""),
        ("ports: ['8000-9000:80']", ""),
        ("expose: [80]", ""),
    ] {
        assert_eq!(
            compose(&format!("services: {{ app: {{ {keys} }} }}")).address("app"),
            expected,
            "{keys}"
        );
    }
}

fn with_health_check(test: &str) -> Derived {
    compose(&format!(
        "services:\n  app:\n    ports: ['1:7000']\n    healthcheck:\n      test: {test}"
    ))
}

#[test]
fn a_plain_request_is_sent_from_outside() {
    for (test, expected) in [
        ("[CMD, curl, -f, 'http://localhost:7000/health']", "GET /health"),
        ("[CMD-SHELL, 'curl --silent --fail 127.0.0.1:7000/a/b || exit 1']", "GET /a/b"),
        ("curl -fsSo /dev/null -m 2 http://app:7000", "GET /"),
        ("wget -qO- http://localhost:7000/ping > /dev/null 2>&1", "GET /ping"),
        ("[CMD, sh, -c, 'wget --tries=1 --spider localhost:7000/up']", "GET /up"),
        ("[CMD, /bin/grpc_health_probe, '-addr=:7000']", "grpc health"),
    ] {
        assert_eq!(with_health_check(test).action("app"), expected, "{test}");
    }
    let ready = |test| with_health_check(test).system.components["app"].ready.clone();
    assert_eq!(ready("curl -f localhost:7000/health").as_deref(), Some("/health"));
    assert_eq!(ready("curl -f localhost:7000/login"), None);
    assert_eq!(with_health_check("curl localhost:7000").test("app").0, "app-answers");
}

#[test]
fn any_other_health_check_is_left_to_the_engine() {
    for test in [
        "[CMD, pg_isready]",
        "curl -f -X POST localhost:7000/reset",
        "curl -fd x localhost:7000",
        "curl -f localhost:7000 | grep ok",
        "curl -f localhost:7000/a localhost:7000/b",
        "curl -fk https://localhost:7000",
        "curl -f localhost:7001/unpublished",
        "curl -f other:7000",
        "curl -f localhost:$$PORT",
        "curl -f 'localhost:7000/{{ env.HOME }}'",
        "curl -f localhost:7000/../x",
    ] {
        let derived = with_health_check(test);
        assert_eq!(derived.test("app").0, "app-is-healthy", "{test}");
        assert!(derived.action("app").starts_with("exec docker ps"), "{test}");
    }
}

#[test]
fn a_service_without_a_health_check_still_has_a_test() {
    let derived = compose(
        "services:
  web: { ports: ['1:80'], depends_on: { migrate: { condition: service_completed_successfully } } }
  migrate: {}
  seed: { restart: 'no' }
  off: { healthcheck: { test: [NONE] } }
  disabled: { healthcheck: { test: [CMD, 'true'], disable: true } }
  null-1.0: { ports: ['2:6379'] }",
    );
    let names = Vec::from_iter(derived.system.tests.keys().map(String::as_str)).join(" ");
    assert_eq!(
        names,
        "web-answers migrate-has-completed seed-has-completed off-is-running \
         disabled-is-running null-1.0-is-running"
    );
}

#[test]
fn twins_and_branches_are_proposed_so_that_a_test_can_write() {
    let derived = compose(
        "name: shop
services:
  api: { ports: ['1:80'], depends_on: [db, queue] }
  worker: { depends_on: [db, queue, cache] }
  db:
    ports: ['2:5432']
    environment: { POSTGRES_USER: app, POSTGRES_DB: orders, POSTGRES_PASSWORD: hunter }
  queue: { ports: ['3:6379'] }
  cache: { image: 'redis:7' }",
    );
    let text = &derived.imported.system;
    assert_eq!(derived.address("db"), "postgres://127.0.0.1:2/orders");
    assert_mentions(
        text,
        &[
            r#"login: { user: app, password: "{{ secret.DB_PASSWORD }}" }"#,
            "duplicate: { twin: { container: shop-worker-1 } }",
            "add `address` and `duplicate: branch`",
        ],
    );
    assert!(!text.contains("hunter"));
    let advice = insitu_lint::advise(&derived.system).unwrap();
    assert_eq!(advice[0].writing, Some(insitu_model::Technique::Duplicate), "{advice:?}");
}
