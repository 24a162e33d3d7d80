//! Variables, overrides, `extends`, `include` and profiles.

use crate::project::*;

const PEERS: &str = "  a: {image: x}\n  b: {image: x}\n  c: {image: x}\n";

fn with_peers(app: &str) -> String {
    format!("services:\n  app:\n    image: x\n{app}\n{PEERS}")
}

#[test]
fn variables_are_filled_as_compose_fills_them() {
    let dot_env = "A=a\nEMPTY=\nexport QUOTED=\"${A}\" # why\nLITERAL='$A'\nSHADOWED=a\n\
        LONG=\"one\nb\"\nYAML: b\nCOMMENTED=b # a\nSEES_SHELL=$SHADOWED\n";
    for (value, callee) in [
        ("$A", "a"),
        ("${A}:80", "a"),
        ("${UNSET:-b}", "b"),
        ("${EMPTY:-b}", "b"),
        ("${EMPTY-b}", ""),
        ("${UNSET-${ALSO_UNSET:-${A}}}", "a"),
        ("${A:+b}", "b"),
        ("${EMPTY:+b}", ""),
        ("${EMPTY+b}", "b"),
        ("${A:?needed}", "a"),
        ("$$A", ""),
        ("$QUOTED", "a"),
        ("$LITERAL", ""),
        ("$YAML", "b"),
        ("$COMMENTED", "b"),
        ("$SHADOWED", "c"),
        ("$SEES_SHELL", "c"),
    ] {
        let text = with_peers(&format!("    environment: {{ PEER_HOST: '{value}' }}"));
        let project = Project::new(&[("compose.yaml", &text), (".env", dot_env)]);
        let derived =
            project.import(&Options { shell: &[("SHADOWED", "c")], ..Options::default() });
        assert_eq!(derived.calls("app"), callee, "{value}");
    }
}

#[test]
fn an_unset_variable_is_a_warning_and_a_malformed_one_an_error() {
    let unset = compose(&with_peers("    command: [run, '${TARGET:?}']"));
    assert_mentions(unset.warnings(), &["compose.yaml:4: the variable TARGET is not set"]);
    for value in ["${", "${}", "${A", "${A/b}", "${A:}"] {
        let text = with_peers(&format!("    command: '{value}'"));
        assert_mentions(
            Project::new(&[("compose.yaml", &text)]).error(),
            &["compose.yaml:4", "$$"],
        );
    }
}

#[test]
fn environment_wins_over_env_files_and_a_later_file_over_an_earlier() {
    let text = with_peers(
        "    env_file: [one.env, { path: two.env }, { path: none.env, required: false }, gone.env]
    environment: [Y_HOST=c, FROM_SHELL]",
    );
    let files =
        [("compose.yaml", &*text), ("one.env", "X_HOST=a\nY_HOST=a"), ("two.env", "\nX_HOST=b")];
    let derived = derive(&files);
    assert_eq!(derived.calls("app"), "b c");
    assert_mentions(&derived.imported.system, &["- b # X_HOST (", "two.env:2)"]);
    assert!(derived.warnings().contains("gone.env") && !derived.warnings().contains("none.env"));
    let options = Options { shell: &[("FROM_SHELL", "a:1")], ..Options::default() };
    assert_eq!(Project::new(&files).import(&options).calls("app"), "a b c");
}

#[test]
fn anchors_and_merge_keys_apply() {
    let text = format!(
        "x-one: &one {{ A_HOST: a, B_HOST: a }}\nx-two: &two {{ A_HOST: c }}\n{}",
        with_peers("    environment: { <<: [*one, *two], B_HOST: b }")
    );
    assert_eq!(compose(&text).calls("app"), "a b");
}

#[test]
fn an_override_merges_each_key_by_its_own_rule() {
    let base = with_peers(
        "    environment: [PEER_HOST=a]\n    command: [run, 'b:1']\n    ports: ['81:80']",
    );
    for (later, calls, address) in [
        ("environment: { PEER_HOST: c }", "b c", "http://127.0.0.1:81"),
        ("environment: [OTHER_HOST=c]", "a b c", "http://127.0.0.1:81"),
        ("environment: !override [OTHER_HOST=c]", "b c", "http://127.0.0.1:81"),
        ("environment: { PEER_HOST: !reset null }", "b", "http://127.0.0.1:81"),
        ("command: [run]", "a", "http://127.0.0.1:81"),
        ("ports: ['82:80']", "a b", "http://127.0.0.1:81"),
        ("ports: !override ['82:80']", "a b", "http://127.0.0.1:82"),
        ("ports: !reset []", "a b", ""),
    ] {
        let later = format!("services:\n  app:\n    {later}\n");
        let project = Project::new(&[("compose.yaml", &base), ("compose.override.yml", &later)]);
        for from in [&[][..], &["compose.yaml"], &["compose.yaml", "compose.override.yml"]] {
            let derived = project.import(&Options { from, ..Options::default() });
            assert_eq!(
                (&*derived.calls("app"), &*derived.address("app")),
                (calls, address),
                "{later}"
            );
        }
    }
}

#[test]
fn extends_and_include_resolve_paths_from_their_own_files() {
    let main = "include: [parts/more.yaml]
services:
  app: { extends: { file: base/common.yaml, service: web }, environment: { B_HOST: b } }
  twin: { extends: app }
  a: { image: x }";
    let derived = derive(&[
        ("compose.yaml", main),
        ("base/common.yaml", "services: { web: { extends: root }, root: { env_file: web.env } }"),
        ("base/web.env", "A_HOST=a"),
        ("parts/more.yaml", "services: { b: { command: 'run $PEER' }, c: { image: x } }"),
        ("parts/.env", "PEER=c:1"),
    ]);
    assert_eq!(derived.names(), "b c app twin a");
    assert_eq!(["app", "twin", "b"].map(|name| derived.calls(name)), ["a b", "a b", "c"]);
}

#[test]
fn only_services_of_active_profiles_are_taken() {
    let text =
        "services: { app: { depends_on: [tool] }, tool: { profiles: [debug] }, off: { scale: 0 } }";
    let derived = compose(text);
    assert_eq!(derived.names(), "app");
    assert_mentions(derived.warnings(), &["--profile debug", "app has tool in depends_on"]);
    let options = Options { profiles: &["debug".into()], ..Options::default() };
    assert_eq!(Project::new(&[("compose.yaml", text)]).import(&options).calls("app"), "tool");
    let from_dot_env = derive(&[("compose.yaml", text), (".env", "COMPOSE_PROFILES=x,debug")]);
    assert_eq!(from_dot_env.names(), "app tool");
}

#[test]
fn the_project_is_named_as_compose_names_it() {
    let name = |top: &str, dot_env: &str, project| {
        let text = format!("{top}\nservices: {{ app: {{}} }}");
        let files = Project::new(&[("compose.yaml", &text), (".env", dot_env)]);
        let system = files.import(&Options { project, ..Options::default() }).system;
        let json = serde_json::to_value(&system).unwrap();
        json["components"]["app"]["watch"]["compose"]["project"].as_str().unwrap().to_owned()
    };
    assert_eq!(name("", "", None), "myshop");
    assert_eq!(name("name: shop-$STAGE", "STAGE=live", None), "shop-live");
    assert_eq!(name("name: shop", "COMPOSE_PROJECT_NAME=other", None), "other");
    assert_eq!(name("name: shop", "COMPOSE_PROJECT_NAME=other", Some("given")), "given");
}

#[test]
fn bad_files_are_refused_with_their_place() {
    for (text, expected) in [
        ("services:\n  a: {}\n  a: {}", "compose.yaml:3: the key `a` is given twice"),
        ("services:\n  a:\n    ports: ['80:x']", "compose.yaml:3: this is not a port"),
        ("services:\n  a:\n    ports: ['1-3:80-81']", "compose.yaml:3: this is not a port"),
        ("services:\n  a: [x]", "compose.yaml:2: Compose expects keys"),
        ("services:\n  a: { extends: a }", "circle"),
        ("services:\n  a: { extends: b }", "no service `b`"),
        ("include: [compose.yaml]", "circle"),
        ("include: ['oci://registry.example/app']", "docker compose config"),
        ("services:\n  'a b': {}", "compose.yaml:2: a service's name"),
        ("services: {", "not valid YAML"),
        ("[".repeat(100_000).as_str(), "compose.yaml:1: values are nested more than 64"),
        ("name:\u{a0}shop\nservices: {}", "compose.yaml:1: a no-break space"),
        ("```yaml\nservices: {}\n```", "compose.yaml:1: this is a Markdown fence"),
        ("services:\n\ta: {}", "tab"),
        ("", "found no Compose service"),
    ] {
        assert_mentions(Project::new(&[("compose.yaml", text)]).error(), &[expected]);
    }
}

#[test]
fn text_that_multiplies_itself_is_refused() {
    let doubling: String = (1..64).map(|n| format!("V{n}=$V{0}$V{0}\n", n - 1)).collect();
    let project =
        Project::new(&[("compose.yaml", "services: {}"), (".env", &format!("V0=x\n{doubling}"))]);
    assert_mentions(project.error(), &[".env:", "256 MiB"]);

    let aliases: String =
        (1..64).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let text = format!("x-0: &a0 {}\n{aliases}", "x".repeat(1 << 20));
    assert_mentions(Project::new(&[("compose.yaml", &text)]).error(), &["compose.yaml"]);
}
