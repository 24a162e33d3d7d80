//! What `check` and `plan` make of branches. None of this needs a server.

use super::*;

const POSTGRES: &str = "address: 'postgres://127.0.0.1:1/shop'";
const REDIS: &str = "address: 'redis://127.0.0.1:1'";

#[test]
fn check_proposes_a_branch_and_the_plan_shows_a_copy() {
    let world = World::new();
    for store in [POSTGRES, REDIS] {
        write_system(&world, store, &["true"]);
        assert_mentions(world.insitu("check").stdout, &["duplicate: branch"]);
        write_system(&world, &format!("{store}, duplicate: branch"), &["true"]);
        assert_eq!(world.insitu("plan --json").exits(0).test("t0")["isolation"]["db"], "duplicate");
        assert_mentions(world.insitu("plan").stdout, &["copy"]);
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let world = World::new();
    let web = "address: 'http://127.0.0.1:1'";
    for (store, keys, cause) in [
        (web, "duplicate: branch", "only PostgreSQL and Redis"),
        (web, READER, "`login` is for"),
        (POSTGRES, "duplicate: brunch", "branch"),
        (POSTGRES, "duplicate: { branch: { rows: 0 } }", "0"),
        (POSTGRES, "duplicate: { branch: {}, env: { A: b } }", "no `env`"),
        (POSTGRES, "duplicate: { branch: { keys: a } }", "`keys` is for Redis"),
        (REDIS, "duplicate: { branch: { where: { a: b } } }", "`where` is for PostgreSQL"),
        (POSTGRES, "duplicate: { branch: { where: { a: 'b = {{ secret.X }}' } } }", "no variable"),
        (
            POSTGRES,
            r#"duplicate: { branch: { where: { a: "b = '{{ env.PATH }}'" } } }"#,
            "remove the quotes",
        ),
        (POSTGRES, "login: { password: '{{ port }}' }", "a login has no variable"),
    ] {
        write_system(&world, &format!("{store}, {keys}"), &["true"]);
        let ran = world.insitu("check").exits(2);
        assert_mentions(ran.stdout + &ran.stderr, &[cause]);
    }
    let sound =
        r#"duplicate: { branch: { rows: 5, where: { a: "b = 'c' or b = {{ env.PATH }}" } } }"#;
    write_system(&world, &format!("{POSTGRES}, {READER}, {sound}"), &["true"]);
    world.insitu("check").exits(0);
}
