//! Which rows of large tables a branch takes. Each branch adds the foreign keys after its rows, so a
//! test that starts at all has every key satisfied.

use std::process::Command;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn every_kind_of_foreign_key_is_followed() {
    let shop = Shop::new(
        r#"create extension citext;
        create table small (n int); insert into small select generate_series(1, 10);
        create table "User" (tenant int, name citext, boss citext, team int, primary key (tenant, name),
          foreign key (tenant, boss) references "User");
        insert into "User" select 1, 'u' || n, case when n <= 500 then 'U' || n + 500 end, 1001 - n
          from generate_series(1, 1000) n;
        create table teams (id int primary key, tenant int, lead citext,
          foreign key (tenant, lead) references "User");
        insert into teams select n, 1, 'u' || 1001 - n from generate_series(1, 1000) n;
        alter table "User" add foreign key (team) references teams;
        create table orders (id int primary key, team int not null references teams) partition by range (id);
        create table orders_a partition of orders for values from (1) to (501);
        create table orders_b partition of orders for values from (501) to (1001) partition by hash (id);
        create table orders_b0 partition of orders_b for values with (modulus 1, remainder 0);
        insert into orders select n, 200 from generate_series(1, 1000) n;
        create table lines (id int, "order" int references orders);
        insert into lines select n, 1001 - n from generate_series(1, 1000) n;"#,
    );
    let counts = r#"q 'select (select count(*) from small), (select count(*) from lines),
        (select count(*) from orders), (select count(*) < 100 from "User"),
        (select count(*) from pg_constraint where contype = $$f$$ and conparentid = 0 and convalidated)'
        q 'select count(*) from lines join orders o on o.id = "order" join teams t on t.id = team
           join "User" on name = lead where lines.id = 700'"#;
    // Of `orders`: five of each partition, and the ten that `lines` refer to.
    assert_eq!(shop.ask("{ branch: { rows: 10 } }", counts), "10|10|20|t|5\n0");
    let widened =
        "{ branch: { rows: 10, where: { lines: id = 700 -- one, User: \"name = 'U333'\" } } }";
    assert_eq!(shop.ask(widened, counts), "10|11|21|t|5\n1");

    shop.system("{ branch: { rows: 10 } }", &["q 'select 1'; exit 1"]);
    let sampled = r#"the branch of `db` sampled "User", lines, orders"#;
    let ran = shop.start().finish();
    assert_ends(&ran, "fail", &[sampled, "teams", "`where`"]);
    assert!(!ran.stdout.contains("small"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_chain_through_a_whole_table_is_cut_or_refused() {
    let shop = Shop::new(
        "create table chain (id int primary key, next int references chain);
         insert into chain select n, least(n + 1, 5000) from generate_series(1, 5000) n;",
    );
    let script = "q 'select count(*), count(next) from chain'";
    assert_eq!(shop.ask("{ branch: { rows: 10 } }", script), "110|109");
    shop.sql("alter table chain alter next set not null");
    assert_ends(&shop.start().finish(), "error", &["rows of chain", "raise `rows`"]);
    assert_eq!(shop.ask("branch", script), "5000|5000");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_condition_cannot_write_and_its_values_stay_text() {
    let shop = Shop::new(
        r"create table notes (id serial, body text);
          insert into notes (body) values ('a'), ('b'), (E'x'' or true or ''\\');",
    );
    shop.sql("alter role reader superuser");
    let script = "q 'select id from notes order by 1'";
    for (table, condition, reason) in [
        ("nowhere", "id = 1", "no such table"),
        ("notes", "nothing = 1", "the condition for `notes`"),
        ("notes", "nextval('notes_id_seq') > 0", "read-only transaction"),
        ("notes", "true); commit; delete from notes; select (1", "multiple commands"),
    ] {
        shop.system(
            &format!("{{ branch: {{ where: {{ {table}: \"{condition}\" }} }} }}"),
            &[script],
        );
        assert_ends(&shop.start().finish(), "error", &[reason]);
    }
    assert_eq!(
        shop.sql("select count(*), (select last_value from notes_id_seq) from notes"),
        "3|3"
    );

    shop.system(
        "{ branch: { rows: 1, where: { public.notes: 'body = {{ env.BODY }}' } } }",
        &[script],
    );
    let mut run = shop.world.command("run");
    run.env("DB", READER_PASSWORD).env("BODY", r"x' or true or '\");
    shop.world.start_command(&mut run).finish().exits(0);
    assert_eq!(printed(&shop.world, 0), "1\n3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pgbench_runs_on_a_branch_that_is_consistent_under_its_own_traffic() {
    let shop = Shop::new("");
    let pgbench = |arguments: &str| {
        let mut command = Command::new(binaries().join("pgbench"));
        command.args(arguments.split(' ')).arg(shop.url.replace("insitu@", "app@"));
        command.env("PGPASSWORD", "app's secret");
        command
    };
    shop.world.start_command(&mut pgbench("-i --foreign-keys --partitions 3")).finish().exits(0);
    let mut business = shop.world.daemon("pgbench", &mut pgbench("-n -T 600 -R 100"));
    wait_until("traffic", || shop.sql("select count(*) > 20 from pgbench_history") == "t");
    let script = format!(
        "q 'select sum(delta) = (select sum(bbalance) from pgbench_branches),
              sum(delta) = (select sum(tbalance) from pgbench_tellers) from pgbench_history'
         q 'select count(*) between 10000 and 20000 from pgbench_accounts'
         {} -n -t 20 -b select-only | grep -o 'processed: .*'",
        binaries().join("pgbench").display()
    );
    assert_eq!(shop.ask("branch", &script), "t|t\nt\nprocessed: 20/20");
    assert!(!business.has_ended());
}
