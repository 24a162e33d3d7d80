//! No part of a secret reaches a written file, a warning or an error. Each here holds `hunter`.

use crate::{
    kubernetes::{deployment, object},
    project::*,
};

#[track_caller]
fn assert_silent(text: &str) {
    assert!(!text.to_lowercase().contains("hunter"), "{text}");
}

#[test]
fn compose_settings_and_health_checks_keep_their_secrets() {
    let text = r#"services:
  app:
    ports: ['1:80']
    command: [run, --password, 'hunter:22', --token=x://hunter]
    environment:
      A_URL: postgres://hunter:hunter@db/x
      B_URL: postgres://u:hunter@hunter/hunter@outside.example:5432/x?password=hunter
      C_URL: 'postgres://u:p@hunter hunter@db'
      D_URL: postgres://hunter:12/hunter@db
      E_DSN: hunter:1234@tcp(db:3306)/x
      F_DSN: host=db password=hunter:1
      HOOK_URL: https://hooks.example/hunter
      API_KEY: https://hunter
      PLAIN: hunter:1234
  db: { healthcheck: { test: mysqladmin ping -phunter } }
  a: { ports: ['2:80'], healthcheck: { test: 'curl -fu me:hunter localhost' } }
  b: { ports: ['3:80'], healthcheck: { test: 'curl -f http://me:hunter@localhost' } }
  c: { ports: ['4:80'], healthcheck: { test: 'curl -f localhost/health?k=hunter' } }
  d: { ports: ['5:80'], healthcheck: { test: 'curl -f localhost/health/$HEALTH_TOKEN' } }
  e: { ports: ['6:80'], healthcheck: { test: 'curl -f localhost/$INDIRECT' } }"#;
    let dot_env = "HEALTH_TOKEN=hunter\nINDIRECT=health/$HEALTH_TOKEN";
    let project = Project::new(&[("compose.yaml", text), (".env", dot_env)]);
    let derived = project.import(&Options { gates: Some(&[]), ..Options::default() });
    assert_eq!(derived.calls("app"), "db");
    assert_mentions(derived.warnings(), &["outside.example", "hooks.example"]);
    assert_silent(&format!("{:?}", derived.imported));
}

#[test]
fn not_even_the_host_in_a_kubernetes_secret_is_shown() {
    let container = "envFrom: [{ secretRef: { name: login } }], args: ['--to=$(DB_URL)'],
        readinessProbe: { httpGet: { port: 80, httpHeaders: [{ name: x, value: hunter }] } }";
    let text = deployment("app", "shop", container)
        + &object(
            "Secret",
            "login",
            "shop",
            "stringData: { DB_URL: 'x://u:hunter@hunter.example' }",
        )
        + &object(
            "Service",
            "app",
            "shop",
            "spec: { selector: { app: app }, ports: [{ port: 80 }] }",
        );
    let derived = derive(&[("all.yaml", &text)]);
    assert_mentions(derived.warnings(), &["secret address in DB_URL"]);
    assert_silent(&format!("{:?}", derived.imported));
}

#[test]
fn errors_quote_no_value() {
    for (text, dot_env) in [
        ("services: { a: { ports: [hunter] } }", ""),
        ("services: { a: { command: '${hunter' } }", ""),
        ("services: { a: { command: !!int hunter } }", ""),
        ("services: {}", "hunter hunter"),
        ("services: {}", "A='hunter"),
    ] {
        assert_silent(&Project::new(&[("compose.yaml", text), (".env", dot_env)]).error());
    }
}
