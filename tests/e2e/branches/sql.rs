//! The `sql` step, on a live store and on a branch.

use super::*;

const NOTES: &str = "create table notes (id serial primary key, body text);
    insert into notes (body) values ('live');
    create function add_note() returns int language sql
      as $$ insert into notes (body) values ('by a function') returning id $$;";
const OWNER: &str = r#"login: { user: app, password: "app's secret" }"#;

impl Shop {
    fn steps(&self, keys: &str, test: &str) -> Ran {
        let address = self.address();
        self.world.system(format!(
            "components: {{ db: {{ address: '{address}', {keys} }} }}\ntests:\n  t0:\n    covers: db\n    {test}"
        ));
        self.start().finish()
    }

    fn notes(&self) -> String {
        self.sql("select string_agg(body, ','), (select last_value from notes_id_seq) from notes")
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_query_gives_rows_by_column_name_and_its_values_stay_data() {
    let shop = Shop::new(NOTES);
    let steps = r#"steps:
      - sql: { query: "select id, body from notes where body = $1", params: [live] }
        expect: { json: { $: [{ id: 1, body: live }] } }
        capture: { id: "$[0].id" }
      - sql: { query: "select id from notes where body = $1", params: ["x' or '1' = '1"] }
        expect: { json: { $: [] } }
      - sql: { query: "select body from notes where id = any($1)", params: [["{{ id }}", 9]] }
        expect: { json: { "$[0].body": live } }
        eventually: 5s
      - sql:
          query: >
            select $1::text[] as texts, $2::jsonb as doc, $3::int as nothing, true as yes,
              1.5::numeric as price, 'nan'::float8 as nan, array[array[1, null]] as grid,
              '2030-01-02 03:04:05'::timestamp as at, '1 day'::interval as other
          params: [['a "b", \c', "NULL", null], [{ k: 1 }], null]
        expect:
          json:
            $:
              - { texts: ['a "b", \c', "NULL", null], doc: [{ k: 1 }], nothing: null, yes: true, price: 1.5,
                  nan: NaN, grid: [[1, null]], at: "2030-01-02T03:04:05", other: 1 day }"#;
    let test = shop.steps(READER, steps).exits(0).test("t0");
    assert_eq!(test["isolation"]["db"], "read-only");

    let one = |keys, step: &str| shop.steps(keys, &format!("steps: [{step}]"));
    let wrong = "{ sql: table notes, expect: { json: { '$[0].body': other } } }";
    assert_ends(&one(READER, wrong), "fail", &["other", "live"]);
    assert_ends(&one(READER, "sql: table gone"), "fail", &["does not exist"]);
    assert_ends(&one(READER, "sql: select from from"), "error", &["syntax error"]);
    assert_ends(&one(READER, "sql: 'select 1 a, 2 a'"), "error", &["two columns"]);
    assert_ends(&one("login: { user: reader }", "sql: select 1"), "error", &["for a password"]);
    let mistyped = "login: { user: reader, password: no }";
    assert_ends(&one(mistyped, "sql: select 1"), "error", &["28P01", "`login`"]);
    let slow = "{ sql: select pg_sleep(600), timeout: 2s }";
    assert_ends(&one(READER, slow), "fail", &["no reply within"]);
    let sessions = "select count(*) from pg_stat_activity where application_name = 'insitu'";
    wait_until("the query to end", || shop.sql(sessions) == "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_function_keeps_no_lock_on_a_live_store_and_waits_little_for_one() {
    let shop = Shop::new(
        "create function claim() returns void language sql as 'select pg_advisory_lock(7)'",
    );
    let steps = r#"steps:
      - { sql: select claim(), expect: { json: { $: { count: 1 } } } }
      - { sql: "select objid from pg_locks where locktype = 'advisory'", expect: { json: { $: [] } } }
      - { sql: show lock_timeout, expect: { json: { $: [lock_timeout: 1s] } } }"#;
    shop.steps(OWNER, steps).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_live_store_is_never_written_and_a_branch_may_be() {
    let shop = Shop::new(NOTES);
    let one = |step: &str| shop.steps(OWNER, &format!("steps: [{step}]"));
    assert_ends(&one("sql: select add_note()"), "error", &["read-only", "writes: true"]);
    assert_ends(&one("sql: 'select 1; commit; select add_note()'"), "error", &["multiple"]);
    let lifted = "sql: \"select set_config('transaction_read_only', 'off', false), add_note()\"";
    one(lifted).exits(1);
    assert_ne!(one("sql: delete from notes").test("t0")["verdict"], "pass");
    let declared = one("{ sql: delete from notes, read_only: true }").exits(2);
    assert_mentions(declared.stdout + &declared.stderr, &["only on a copy"]);
    assert_eq!(shop.notes(), "live|1");

    let writes = r#"steps:
      - sql: { query: "insert into notes (body) values ($1) returning id", params: ["{{ test.token }}"] }
        expect: { json: { "$[0].id": 2 } }
      - sql: select add_note()
      - sql: select body from notes order by id
        expect: { json: { "$[*].body": [live, "{{ test.token }}", by a function] } }"#;
    let keys = format!("{OWNER}, duplicate: branch");
    assert_eq!(shop.steps(&keys, writes).exits(0).test("t0")["isolation"]["db"], "duplicate");
    shop.steps(&keys, "steps: [sql: { query: select add_note(), writes: true }]").exits(0);
    assert_eq!(shop.notes(), "live|1");

    // The poll's read-only session is at the branch, and must not serve the search for residue.
    let sought = r#"steps:
      - sql: { query: "insert into notes (body) values ($1)", params: ["{{ test.token }}"] }
      - { sql: table notes, expect: { json: { $: { count: 2 } } }, eventually: 5s }
    residue: [sql: table notes]"#;
    shop.steps(&keys, sought).exits(0);
}
