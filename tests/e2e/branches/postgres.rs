//! What a branch of PostgreSQL has, and what it leaves alone.

use std::process::{Command, Stdio};

use super::*;
use crate::support::Puppet;

const NOTES: &str = "create table notes (id serial primary key, body text);
    insert into notes (body) values ('live');";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_branch_has_the_live_schema_roles_and_values() {
    let shop = Shop::new(
        r#"create extension citext; create schema "Odd 'one";
        create type mood as enum ('calm', 'cross');
        create table "Odd 'one"."it""s" (
          id int generated always as identity primary key, gone int, "a b" citext, mood mood,
          bytes bytea, real float8, doubled int generated always as (id * 2) stored);
        alter table "Odd 'one"."it""s" drop gone;
        insert into "Odd 'one"."it""s" ("a b", mood, bytes, real)
          values (E'É\t\n\\.\n', 'cross', '\x00ff', 0.1::float8 + 0.2), (null, null, null, 'nan');
        create table bare (); insert into bare default values;
        create table base (n int); create table heir () inherits (base); insert into heir values (1);
        create table log (n int);
        create function note() returns trigger language plpgsql
          as 'begin insert into log values (new.n); return new; end';
        create trigger noted after insert on heir for each row execute function note();
        create materialized view total as select sum(n) from base;
        create table mine (owner name); insert into mine values ('app'), ('other');
        alter table mine enable row level security, force row level security;
        create policy own on mine using (owner = current_user);
        alter role app set search_path = "Odd 'one", public;
        alter database shop set work_mem = '5MB';"#,
    );
    shop.sql("alter system set timezone = 'Asia/Tokyo'");
    shop.sql("select pg_reload_conf()");
    wait_until("the time zone", || shop.sql("show timezone") == "Asia/Tokyo");
    let rows = r#"select md5(string_agg(t::text, '' order by id)) from "Odd 'one"."it""s" t"#;
    shop.world.write("rows.sql", rows);
    let printed = shop.ask(
        "branch",
        r#"q "$(cat rows.sql)"
        q 'insert into "it""s" default values returning id, doubled'
        q 'select (select count(*) from bare), (select count(*) from base), (table total), (table mine)'
        q 'select count(*) from log'; q 'insert into heir values (7)'; q 'table log'
        q 'show work_mem'; q 'show timezone'
        PGPASSWORD=wrong q 'select 1' || echo refused
        PGUSER=reader PGPASSWORD=read-only-7 q 'delete from log' || echo denied"#,
    );
    let expected =
        [&shop.sql(rows), "3|6", "1|1|1|app", "0", "7", "5MB", "Asia/Tokyo", "refused", "denied"];
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
    assert_eq!(shop.sql(r#"select count(*), max(id) from "Odd 'one"."it""s""#), "2|2");
    assert_eq!(shop.sql("select count(*) from log"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_reads_once_and_each_test_starts_afresh() {
    let mut shop = Shop::new(NOTES);
    let _coordinator = shop.world.coordinator();
    let agent =
        shop.world.agent_from(shop.world.command("agent --name a").env("DB", READER_PASSWORD));
    let script = "q \"insert into notes (body) values ('test') returning id\"; q 'select count(*) from notes'";
    shop.system("branch", &[script; 3]);
    for (runs, expected) in [(1, "2\n2"), (2, "3\n3")] {
        shop.world.insitu("run").exits(0);
        assert_erased(&shop.world);
        assert_eq!([0, 1, 2].map(|test| printed(&shop.world, test)), [expected; 3]);
        assert_eq!(agent.log().matches("copied a live store").count(), runs);
        shop.sql("insert into notes (body) values ('later')");
    }
    assert_eq!(shop.sql("select count(*) from notes where body = 'test'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_seeded_branch_serves_a_tester_on_another_node() {
    let mut shop = Shop::new(NOTES);
    let _coordinator = shop.world.coordinator();
    let mut store = shop.world.command("agent --name a --capacity slot=0");
    let _store = shop.world.agent_from(store.env("DB", READER_PASSWORD));
    let _tester = shop.world.agent("b", "--capacity slot=1");
    let seed = r#"[psql, -U, insitu, '{{ address }}', -c, "update notes set body = 'seeded'"]"#;
    shop.system(
        &format!("{{ branch: {{}}, seed: {seed} }}, node: a"),
        &["q 'select body from notes'"],
    );
    shop.world.system(
        shop.world.read("insitu.yaml").replace("covers: db,", "covers: db, needs: { slot: 1 },"),
    );
    assert_eq!(shop.world.insitu("run --json").exits(0).test("t0")["node"], "b");
    assert_eq!(printed(&shop.world, 0), "seeded");
    assert_eq!(shop.sql("select body from notes"), "live");
    assert_erased(&shop.world);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn services_that_share_a_store_share_its_branch() {
    let shop = Shop::new(NOTES);
    let live = ["first", "second"].map(|name| shop.world.notes(name, ""));
    // Each copy writes a row through the address that it is given, and then serves.
    shop.world.write(
        "service.sh",
        r#"PGPASSWORD="app's secret" psql -U app "$1" -c "insert into notes (body) values ('$2')" && shift 2 && exec "$@""#,
    );
    let service = |name: &str, address: &str, more: &str| {
        format!(
            "  {name}: {{ address: '{address}', stores: db, {more} duplicate: {{ command: \
             [sh, service.sh, '{{{{ address.db }}}}', {name}, $NOTES, --port, '{{{{ port }}}}', --state, s] }} }}\n"
        )
    };
    shop.world.write("look.sh", format!("{CLIENTS}q 'select body from notes order by 1' >\"$1\""));
    shop.world.system(format!(
        "components:\n{}{}  db: {{ address: '{}', {READER}, duplicate: branch }}
tests:
  t0:
    covers: [first, second, db]
    shared: .
    steps:
      - {{ at: first, http: {{ method: POST, path: /notes, body: a }} }}
      - {{ at: second, http: {{ method: POST, path: /notes, body: b }} }}
      - {{ at: db, exec: {{ command: [sh, $HERE/look.sh, $HERE/t0.out] }} }}
",
        service("first", &live[0].url, ""),
        service("second", &live[1].url, ""),
        shop.address()
    ));
    shop.start().finish().exits(0);
    assert_eq!(printed(&shop.world, 0), "first\nlive\nsecond");
    assert_eq!(shop.sql("select body from notes"), "live");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_login_that_cannot_read_is_an_error_with_its_remedy() {
    let shop = Shop::new(NOTES);
    shop.system("branch", &["q 'select body from notes'"]);
    let run = |command: &mut Command| shop.world.start_command(command).finish();
    let command = || shop.world.command("run --json");
    let wrong = run(command().env("DB", "not-the-password"));
    assert_ends(&wrong, "error", &["refused the login", "login: { user:"]);
    assert!(!wrong.stdout.contains("not-the-password"));
    assert_ends(&run(&mut command()), "error", &["the secret DB is missing"]);

    shop.sql("revoke pg_read_all_data from reader");
    assert_ends(&shop.start().finish(), "error", &["table notes", "GRANT pg_read_all_data"]);
    // Without the live hashes, the service still gets in.
    shop.sql("grant select on notes, notes_id_seq to reader");
    shop.start().finish().exits(0);
    assert_eq!(printed(&shop.world, 0), "live");

    shop.sql("alter role reader nobypassrls; alter table notes enable row level security");
    assert_ends(&shop.start().finish(), "error", &["row-level security", "BYPASSRLS"]);

    // The agent's own password is no secret that the file may use.
    let keys =
        format!("address: '{}', login: {{ user: reader }}, duplicate: branch", shop.address());
    write_system(&shop.world, &keys, &["q 'select 1'"]);
    assert_ends(
        &run(command().env("PGPASSWORD", READER_PASSWORD)),
        "error",
        &["refused the login"],
    );
    assert_erased(&shop.world);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_does_not_wait_for_a_branch() {
    let shop = Shop::new(NOTES);
    // Until the migration has run, this condition keeps the snapshot open for longer than any limit.
    shop.sql(
        "create function slow() returns bool language sql as $$ select pg_sleep(case count(*)
           when 0 then 600 else 0 end) is null from pg_attribute where attname = 'added' $$",
    );
    shop.system("{ branch: { where: { notes: slow() } } }", &["q 'select body, added from notes'"]);
    let run = shop.start();
    wait_until("the snapshot", || {
        shop.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == "1"
    });
    shop.sql("set lock_timeout = '3s'; alter table notes add added int default 5");
    run.finish().exits(0);
    assert_eq!(printed(&shop.world, 0), "live|5");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_stays_locked_is_inconclusive() {
    let shop = Shop::new(NOTES);
    let mut psql = Command::new(binaries().join("psql"));
    psql.args([&shop.url, "-c", "begin; lock notes; select pg_sleep(600)"]).stdin(Stdio::null());
    let _migration = shop.world.daemon("psql", &mut psql);
    wait_until("the lock", || {
        shop.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == "1"
    });
    shop.system("branch", &["q 'select 1'"]);
    assert_ends(&shop.start().finish(), "inconc", &["stayed locked", "migration"]);
    assert_erased(&shop.world);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_in_a_branch_reaches_another_server() {
    let shop = Shop::new(NOTES);
    let port = shop.sql("show port");
    shop.sql(&format!(
        "create extension postgres_fdw;
         create server live foreign data wrapper postgres_fdw
           options (host '127.0.0.1', port '{port}', dbname 'shop');
         create user mapping for public server live options (user 'insitu', password_required 'false');
         create foreign table far (id int, body text) server live options (table_name 'notes');
         grant all on far to app; alter role reader superuser"
    ));
    shop.sql(&format!(
        "create subscription feed connection 'host=127.0.0.1 port={port} user=insitu' publication p
         with (connect = false)"
    ));
    assert_eq!(shop.sql("select body from far"), "live");
    assert_eq!(shop.ask("branch", "q 'select count(oid) from pg_subscription'"), "0");
    shop.system("branch", &["q \"insert into far values (9, 'test')\""]);
    assert_ends(&shop.start().finish(), "inconc", &["another server", "foreign table"]);
    assert_eq!(shop.sql("select body from notes"), "live");
}

#[test]
#[ignore = "needs PostgreSQL and Gitea"]
fn gitea_logs_in_and_writes_on_a_branch_of_its_database() {
    let shop = Shop::new("");
    shop.world.write(
        "gitea.sh",
        r#"set -e
export USER=$(whoami) GITEA_WORK_DIR=$PWD HOME=$PWD
mkdir -p custom/conf
cat >custom/conf/app.ini <<END
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = $2
DISABLE_SSH = true
[database]
DB_TYPE = postgres
HOST = 127.0.0.1:$1
NAME = shop
USER = app
PASSWD = app's secret
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
END
shift 2
exec gitea "$@"
"#,
    );
    let port = shop.sql("show port");
    let gitea = |arguments: &str| {
        let mut command = Command::new("sh");
        command
            .args(["gitea.sh", &port, "0"])
            .args(arguments.split(' '))
            .current_dir(shop.world.path(""));
        shop.world.start_command(&mut command).finish().exits(0).stdout
    };
    gitea("migrate");
    gitea(
        "admin user create --username team --random-password --email t@example.com --must-change-password=false",
    );
    let token = gitea("admin user generate-access-token --username team --raw");
    let live = Puppet::start();
    live.set("/api/healthz", 200, "");
    shop.world.system(format!(
        "components:
  gitea:
    address: {}
    ready: /api/healthz
    stores: db
    duplicate: {{ command: [sh, gitea.sh, '{{{{ port.db }}}}', '{{{{ port }}}}', web] }}
  db: {{ address: '{}', {READER}, duplicate: branch }}
tests:
  t0:
    covers: [gitea, db]
    steps:
      - http:
          method: POST
          path: /api/v1/orgs
          headers: {{ authorization: token {} }}
          json: {{ username: guild }}
        expect: {{ status: 201, json: {{ $.id: 2 }} }}
",
        live.url,
        shop.address(),
        token.lines().last().unwrap()
    ));
    shop.start().finish().exits(0);
    assert_eq!(shop.sql("select name from \"user\""), "team");
}

#[test]
#[ignore = "needs PostgreSQL, and namespaces or Landlock"]
fn the_live_port_and_unix_socket_lead_to_the_branch() {
    let shop = Shop::new("create table notes (body text)");
    let [port, folder] = ["port", "data_directory"].map(|name| shop.sql(&format!("show {name}")));
    let socket = format!("PGPORT={port} PGHOST={folder}");
    let script = format!(
        "PGPORT={port} PGHOST=localhost PGSSLMODE=require q \"insert into notes values ('a')\"
         {socket} q \"insert into notes values ('b')\"; q 'select count(*) from notes'"
    );
    assert_eq!(shop.ask("branch", &script), "2");
    assert_eq!(shop.sql("select count(*) from notes"), "0");

    shop.system("branch", &[&format!("{socket} PGPASSWORD= q 'select 1'")]);
    assert_mentions(&shop.start().finish().exits(3).test("t0")["reason"], &["gave no password"]);
}
