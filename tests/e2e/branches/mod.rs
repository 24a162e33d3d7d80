//! Branches of real PostgreSQL and Redis servers.

mod postgres;
mod privacy;
mod redis;
mod sampling;
mod settings;
mod sql;

use std::fs;

use crate::support::{postgres::*, *};

/// A script's way to the branch: `q SQL` as the service's user, and `r WORD...` for Redis.
const CLIENTS: &str = r#"set -e
export PGHOST=$INSITU_HOST PGPORT=$INSITU_PORT PGDATABASE=shop PGUSER=app PGPASSWORD="app's secret"
q() { psql -XAtq -v ON_ERROR_STOP=1 -c "$1"; }
r() { redis-cli -h "$INSITU_HOST" -p "$INSITU_PORT" "$@"; }
"#;
const READER: &str = "login: { user: reader, password: '{{ secret.DB }}' }";
const READER_PASSWORD: &str = "read-only-7";

/// A live database `shop` that belongs to `app`. Both `app` and `reader` need their passwords.
struct Shop {
    world: World,
    /// With the superuser's name in it.
    url: String,
    _server: Postgres,
}

impl Shop {
    fn new(schema: &str) -> Self {
        let server = Postgres::start();
        let url = new_database(&server.url(), "shop");
        sql(
            &url,
            &format!(
                "create role app login password 'app''s secret'; alter database shop owner to app;
                 create role reader login bypassrls password '{READER_PASSWORD}' in role pg_read_all_data;
                 set role app; {schema}"
            ),
        );
        let rules = "host all insitu 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(sql(&url, "show hba_file"), rules).unwrap();
        let loaded = sql(&url, "select pg_conf_load_time()");
        sql(&url, "select pg_reload_conf()");
        wait_until("the reload", || sql(&url, "select pg_conf_load_time()") != loaded);
        Self { world: World::new(), url, _server: server }
    }

    fn address(&self) -> String {
        self.url.replace("insitu@", "")
    }

    fn sql(&self, statement: &str) -> String {
        sql(&self.url, statement)
    }

    fn system(&self, duplicate: &str, scripts: &[&str]) {
        let keys = format!("address: '{}', {READER}, duplicate: {duplicate}", self.address());
        write_system(&self.world, &keys, scripts);
    }

    fn start(&self) -> Started {
        self.world.start_command(self.world.command("run --json").env("DB", READER_PASSWORD))
    }

    /// Runs one script on a branch, and returns what it printed.
    #[track_caller]
    fn ask(&self, duplicate: &str, script: &str) -> String {
        self.system(duplicate, &[script]);
        self.start().finish().exits(0);
        assert_erased(&self.world);
        printed(&self.world, 0)
    }
}

/// One component `db`, and for each script a test `tN` whose output goes to the file `tN.out`.
fn write_system(world: &World, keys: &str, scripts: &[&str]) {
    let mut yaml = format!("components:\n  db: {{ {keys} }}\ntests:\n");
    for (number, script) in scripts.iter().enumerate() {
        let here = world.path("");
        let text = format!("{CLIENTS}cd {here:?}\nexec >t{number}.out\n{script}\n");
        world.write(&format!("t{number}.sh"), text);
        yaml += &format!(
            "  t{number}: {{ covers: db, shared: ., timeout: 80s, steps: [exec: {{ command: [sh, $HERE/t{number}.sh] }}] }}\n"
        );
    }
    world.system(yaml);
}

fn printed(world: &World, test: usize) -> String {
    world.read(&format!("t{test}.out")).trim().into()
}

fn is_erased(world: &World) -> bool {
    fs::read_dir(world.path("home/trials")).into_iter().flatten().count() == 0
}

#[track_caller]
fn assert_erased(world: &World) {
    assert!(is_erased(world));
}

#[track_caller]
fn assert_ends(ran: &Ran, verdict: &str, reason: &[&str]) {
    let test = ran.test("t0");
    assert_eq!(test["verdict"], verdict, "{test:#}");
    assert_mentions(test["reason"].as_str().unwrap(), reason);
}
