//! Twins of applications that others wrote, with their defaults and under business writes.

use std::process::Command;

use serde_json::json;

use crate::support::{postgres::*, *};

fn command(world: &World, line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(world.path("")).env("HOME", world.path(""));
    command
}

#[track_caller]
fn output(world: &World, line: &str) -> String {
    world.start_command(&mut command(world, line)).finish().exits(0).stdout.trim().into()
}

#[test]
#[ignore = "needs namespaces, gitea, git and sqlite3"]
fn gitea_on_sqlite_takes_a_commit_and_an_issue_in_its_twin() {
    let (world, port) = (World::new(), free_port());
    world.write(
        "custom/conf/app.ini",
        format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
RUN_USER = {}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
",
            output(&world, "whoami")
        ),
    );
    let gitea = format!("gitea --work-path {:?}", world.path(""));
    let _live = world.daemon("gitea", &mut command(&world, &format!("{gitea} web")));
    let url = format!("http://127.0.0.1:{port}");
    wait_until("Gitea", || http().get(format!("{url}/api/healthz")).call().is_ok());
    let user = "--username team --random-password --email team@example.com";
    output(&world, &format!("{gitea} admin user create {user} --must-change-password=false"));
    let token = output(&world, &format!("{gitea} admin user generate-access-token -u team --raw"));
    let token = token.lines().last().unwrap();
    let post = |path: &str, body: serde_json::Value| {
        let request = http().post(format!("{url}/api/v1/{path}")).content_type("application/json");
        let reply =
            request.header("authorization", format!("token {token}")).send(body.to_string());
        assert_eq!(reply.unwrap().status(), 201);
    };
    post("user/repos", json!({ "name": "work", "auto_init": true }));
    let mut number = 0;
    let mut commit = || {
        post(&format!("repos/team/work/contents/business-{number}"), json!({ "content": "YQ==" }));
        number += 1;
    };
    commit();

    world.system(format!(
        "components:
  gitea: {{ address: '{url}/api/v1/repos/team/work', duplicate: twin }}
tests:
  writes:
    covers: gitea
    steps:
      - http: {{ path: /raw/business-0, headers: &token {{ authorization: token {token} }} }}
        expect: {{ body: a }}
      - http: {{ method: POST, path: /contents/probe, headers: *token, json: {{ content: Yg==, message: probe }} }}
      - http: {{ path: /raw/probe, headers: *token }}
        expect: {{ body: b }}
      - http: {{ method: POST, path: /issues, headers: *token, json: {{ title: probe }} }}
        expect: {{ json: {{ $.number: 1 }} }}"
    ));
    let ((), commits) = during(commit, || (0..2).for_each(|_| drop(world.insitu("run").exits(0))));

    let files = output(&world, "git -C data/gitea-repositories/team/work.git ls-tree HEAD");
    assert_eq!(files.matches("business-").count(), commits + 1);
    assert!(!files.contains("probe"), "{files}");
    let traces =
        "select count(*) from issue; select count(*) from action where content like '%probe%'";
    let sqlite = format!("sqlite3 -cmd '.timeout 10000' data/gitea.db {traces:?}");
    assert_eq!(output(&world, &sqlite), "0\n0");
}

/// Posts a form of Django's admin site with the cookies so far, and returns where that leads.
#[track_caller]
fn submit_form(world: &World, site: &str, path: &str, form: &str) -> String {
    let curl = "curl -sS --noproxy * -b cookies -c cookies -o page -w %{redirect_url}";
    output(world, &format!("{curl} {site}/admin/{path}/"));
    let page = world.read("page");
    let csrf =
        page.split_once("csrfmiddlewaretoken\" value=\"").unwrap().1.split('"').next().unwrap();
    let next =
        output(world, &format!("{curl} -d csrfmiddlewaretoken={csrf}&{form} {site}/admin/{path}/"));
    assert_ne!(next, "", "{}", world.read("page"));
    next
}

fn migrate_with_an_admin(world: &World) {
    output(world, "python manage.py migrate");
    output(
        world,
        "env DJANGO_SUPERUSER_PASSWORD=admin-password python manage.py createsuperuser --noinput \
         --username admin --email admin@example.com",
    );
}

const ADMIN_SITE: &str = r#"components:
  site: { address: "$SITE", stores: db, duplicate: twin }
  db: { address: "$DATABASE", login: { user: insitu }, duplicate: branch }
tests:
  a-group-is-added:
    covers: [site, db]
    steps:
      - http: /admin/login/
        capture: &form { csrf: { regex: 'csrfmiddlewaretoken" value="(\w+)"' } }
      - http:
          method: POST
          path: /admin/login/
          form: { username: admin, password: admin-password, csrfmiddlewaretoken: "{{ csrf }}" }
        expect: { status: 302 }
      - http: /admin/auth/group/add/
        capture: *form
      - http:
          method: POST
          path: /admin/auth/group/add/
          form: { name: "{{ test.token }}", csrfmiddlewaretoken: "{{ csrf }}" }
        expect: { status: 302 }
      - at: db
        sql: { query: "select name from auth_group where name not like 'business-%'" }
        expect: { json: { "$[0].name": "{{ test.token }}" } }
"#;

#[test]
#[ignore = "needs namespaces, PostgreSQL, curl, Django, gunicorn and psycopg"]
fn djangos_admin_site_on_postgres_adds_a_group_in_its_twin() {
    let (server, world, port) = (Postgres::start(), World::new(), free_port());
    let (database, site) = (new_database(&server.url(), "site"), format!("127.0.0.1:{port}"));
    output(&world, "django-admin startproject office .");
    let settings = format!(
        "DATABASES['default'] = dict(ENGINE='django.db.backends.postgresql', NAME='site', \
         USER='insitu', HOST='127.0.0.1', PORT={})",
        server.url().rsplit_once(':').unwrap().1
    );
    world.write("office/settings.py", world.read("office/settings.py") + &settings);
    migrate_with_an_admin(&world);
    let mut live =
        world.daemon("site", &mut command(&world, &format!("gunicorn -b {site} office.wsgi")));
    live.wait_for_line("Booting worker");
    let submit = |path: &str, form: &str| drop(submit_form(&world, &site, path, form));
    submit("login", "username=admin&password=admin-password");

    world.system(
        (ADMIN_SITE.replace("$SITE", &format!("http://{site}")))
            .replace("$DATABASE", &database.replace("insitu@", "")),
    );
    let mut numbers = 0..;
    let add_group = || submit("auth/group/add", &format!("name=business-{:?}", numbers.next()));
    let (ran, groups) = during(add_group, || world.insitu("run"));
    live.signal(Signal::INT);
    live.wait();
    ran.exits(0);
    let count = |table| sql(&database, &format!("select count(*) from {table}"));
    let counts = ["auth_group", "django_admin_log", "django_session"].map(count);
    assert_eq!(counts, [groups, groups, 1].map(|count| count.to_string()));
}

#[test]
#[ignore = "needs root, namespaces, curl, Django and gunicorn"]
fn a_recorded_session_of_djangos_admin_site_outlasts_business_and_finds_a_fault() {
    let (world, site) = (World::new(), format!("127.0.0.1:{}", free_port()));
    output(&world, "django-admin startproject office .");
    let fault = "
import os
from django.contrib.auth.admin import GroupAdmin
if os.path.exists('fault'): GroupAdmin.delete_model = None";
    world.write("office/urls.py", world.read("office/urls.py") + fault);
    migrate_with_an_admin(&world);
    let mut live =
        world.daemon("site", &mut command(&world, &format!("gunicorn -b {site} office.wsgi")));
    live.wait_for_line("Booting worker");
    let gate = world.gate("site", &format!("http://{site}"));
    world.system(format!(
        "include: tests.yaml\ncomponents: {{ site: {{ address: '{}', duplicate: twin }} }}",
        gate.url
    ));
    let submit = |path: &str, form: &str| submit_form(&world, &gate.url, path, form);
    let add_and_delete = |name: &str| {
        let page = submit("auth/group/add", &format!("name={name}&_continue=1"));
        submit(&format!("auth/group/{}/delete", page.rsplit('/').nth(2).unwrap()), "post=yes");
    };

    let mut recording =
        world.daemon("record", &mut world.command("record site --for 1h -o tests.yaml"));
    recording.wait_for_line("Recording");
    submit("login", "username=admin&password=admin-password");
    add_and_delete("passing");
    // A twin has this group already, and would refuse its name.
    submit("auth/group/add", "name=lasting&_continue=1");
    recording.signal(Signal::INT);
    assert!(recording.wait().success(), "{}", recording.log());
    let text = world.read("tests.yaml");
    assert!(text.contains("/group/{{ group }}/delete/") && !text.contains("lasting"), "{text}");

    submit("auth/group/2/delete", "post=yes");
    add_and_delete("later");
    let run =
        || world.start_command(world.command("run").env("PASSWORD", "admin-password")).finish();
    run().exits(0);
    world.write("fault", "");
    assert_mentions(run().exits(1).stdout, &["500"]);
    live.signal(Signal::INT);
    live.wait();
}
