//! System files as people write them, and the messages that they get.

#![allow(clippy::unwrap_used)]

use std::fs;

use insitu_config::load_with;
use insitu_model::{Address, KeepFree, Needs, Piece, Resources, System, Template};

fn load_files(files: &[(&str, &str)]) -> Result<System, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let environment = |name: &str| (name == "ODD").then(|| "a/b \"{{ c }}\"".to_owned());
    let loaded = load_with(&folder.path().join(files[0].0), &environment);
    loaded
        .map(|loaded| loaded.system)
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn load(text: &str) -> Result<System, String> {
    load_files(&[("insitu.yaml", text)])
}

#[track_caller]
fn assert_refused(text: &str, parts: &[&str]) {
    let message = load(text).unwrap_err();
    parts.iter().for_each(|part| assert!(message.contains(part), "{part:?} is not in:\n{message}"));
}

#[test]
fn an_error_shows_file_line_cause_and_remedy() {
    assert_eq!(
        load("components:\n  web:\n    calls: [bd]\n  db: {}\n").unwrap_err(),
        "insitu.yaml:3:13: no component is named `bd`\n    3 |     calls: [bd]\n      |             ^\n help: did you mean `db`?"
    );
}

#[test]
fn each_kind_of_fault_names_its_line() {
    for (text, parts) in [
        ("components:\n  web: {}\n  web: {}\n", &[":3:", "given twice"][..]),
        ("name:\u{a0}a\ncomponents: {}\n", &[":1:", "no-break space"]),
        ("```yaml\ncomponents: {}\n```\n", &[":1:", "Markdown fence"]),
        ("components:\n  web: [\n", &[":2:", "not valid YAML"]),
        ("components:\n  web:\n    test_aware: maybe\n", &[":3:", "true or false"]),
        ("components:\n  web:\n    address: {{ env.ODD }}\n", &[":3:", "quotes"]),
        ("components:\n  web:\n    address: '{{ env.UNSET }}'\n", &[":3:", "UNSET is not set"]),
        ("components:\n  web:\n    address: tcp://db\n", &[":3:", "no port"]),
        (
            "components:\n  web:\n    block: { snapshot: a, restore: b,\n      max_hold: 2 }\n",
            &[":4:", "unit"],
        ),
        (
            "components:\n  web:\n    duplicate: { command: a, needs: { memroy: 1 } }\n",
            &[":3:", "`memory`"],
        ),
        (
            "components: { a: { address: a }, b: {} }\ntests:\n  t:\n    covers: [a, b]\n    steps: { http: { path: / } }\n",
            &[":4:", "no chain"],
        ),
        ("components:\n  web:\n    built_in_test: { command: ./web -t }\n", &[":3:", "a list"]),
        ("components:\n  web:\n    duplicate: { command: ./web -p 1 }\n", &[":3:", "a list"]),
        ("components:\n  web:\n    duplicate: { command: a, seed: b c }\n", &[":3:", "a list"]),
        ("components:\n  web:\n    duplicate: { docker: { command: a b } }\n", &[":3:", "a list"]),
        ("tests:\n  t:\n    silence: [idle-prat]\n", &[":3:", "did you mean `idle-part`?"]),
        ("", &["no components"]),
    ] {
        assert_refused(text, parts);
    }
}

#[test]
fn a_file_as_people_save_it_equals_the_clean_one() {
    let clean = "components:\n  web: { address: 'http://h:1', calls: [db], isolation: tag, test_aware: true, folder: / }\n  db: { folder: / }\n";
    let typed = "\u{feff}---\r\nx-shared: &shared { folder: /, isolation: block }\r\ncomponents:\r\n  web:\r\n    <<: *shared\r\n    \
                 address: HTTP://H:1/\r\n    calls: db\r\n    isolation: Tag\r\n    test_aware: yes\r\n  db: { folder: / }\r\ntests:\r\n";
    assert_eq!(load(typed).unwrap(), load(clean).unwrap());
}

#[test]
fn flow_values_are_read_as_typed() {
    let text = r#"{ ?k: v, l: [?x, -, _, "a -, b", -], e: , n: [~, 0x1F, -2, 1e3, 007, !!str 1] }"#;
    assert_eq!(
        insitu_config::yaml::from_str::<serde_json::Value>(text).unwrap(),
        serde_json::json!({
            "?k": "v", "l": ["?x", "-", "_", "a -, b", "-"], "e": null,
            "n": [null, 31, -2, 1000.0, "007", "1"],
        })
    );
}

#[test]
fn a_path_that_the_rfc_forbids_is_refused_at_its_line_but_opens_when_stored() {
    let sound = "components:
  a:
    address: a
    watch:
      version:
        path: /version
        json: $.watched
tests:
  t:
    covers: a
    steps:
      - http: /
        expect:
          json:
            $.first: 1
            $.expected: 1
        capture:
          short: $.captured
          long:
            json: $.spelt_out
";
    let stored = serde_json::to_string(&load(sound).unwrap()).unwrap();
    for (path, line) in [
        ("$.watched", ":7:"),
        ("$.expected", ":16:"),
        ("$.captured", ":18:"),
        ("$.spelt_out", ":20:"),
    ] {
        for (forbidden, cause) in
            [("$.codes.200", "starts with a digit"), ("$.l[01].x", "brackets")]
        {
            assert_refused(&sound.replace(path, forbidden), &[line, cause]);
            serde_json::from_str::<System>(&stored.replace(path, forbidden)).unwrap();
        }
    }
}

#[test]
fn text_stays_as_typed() {
    for typed in [
        "no",
        "9022:22",
        "1.10",
        "007",
        "0x1F",
        "+33",
        "1e3",
        "True",
        "123456789012345678901234567890",
    ] {
        let system = load(&format!(
            "components:\n  first: {{ test_aware: true }}\n  web:\n    version: {typed}\n"
        ))
        .unwrap();
        assert_eq!(system.components["web"].version.as_deref(), Some(typed));
    }
}

#[test]
fn a_value_from_the_environment_stays_data_on_its_way_to_an_agent() {
    let system = load("components: { web: { address: h, version: 'v{{ env.ODD }}', built_in_test: { http: '/x/{{ env.ODD }}' } } }").unwrap();
    let arrived: System = serde_json::from_str(&serde_json::to_string(&system).unwrap()).unwrap();
    assert_eq!(arrived, system);
    let web = &arrived.components["web"];
    assert_eq!(web.version.as_deref(), Some("va/b \"{{ c }}\""));
    let path = web.built_in_test.as_ref().unwrap().http.as_ref().unwrap();
    assert_eq!(path.pieces(), [Piece::Text("/x/".into()), Piece::Data("a/b \"{{ c }}\"".into())]);
}

#[test]
fn braces_beside_a_hole_are_text() {
    let template: Template = r#"{{{ a }}} {{ "{{" }}"#.parse().unwrap();
    assert_eq!(template.render(|name| Ok::<_, ()>(name.to_uppercase())).unwrap(), "{A} {{");
    assert_eq!(template.to_string().parse::<Template>().unwrap(), template);
    assert!("{{ a".parse::<Template>().is_err());
}

#[test]
fn included_files_keep_their_own_folder_and_lines() {
    let main = ("insitu.yaml", "include: more/db.yaml\ncomponents:\n  web: { calls: db }\n");
    let system =
        load_files(&[main, ("more/db.yaml", "include: ../insitu.yaml\ncomponents: { db: {} }")])
            .unwrap();
    assert_eq!(system.components["db"].folder, system.components["web"].folder.join("more"));
    let message =
        load_files(&[main, ("more/db.yaml", "components:\n  db: { reads: nobody }")]).unwrap_err();
    assert!(message.starts_with("more/db.yaml:2:"), "{message}");
    let message = load_files(&[main, ("more/db.yaml", "components: { web: {} }")]).unwrap_err();
    assert!(message.contains("`web` is already"), "{message}");
}

#[test]
fn an_included_file_may_hold_every_key_but_name_and_review() {
    let keys = "coverage: { path_length: 3 }
nodes: { a: {} }
links: { between: [a, b] }
components: { web: { address: h, folder: / } }
tests: { t: { covers: web, steps: { http: / }, folder: / } }
schedule: 1h
merge_window: 1s
ready_within: 2s
notify: http://hook.test
on_fail: { command: undo, folder: / }";
    let included = load_files(&[("insitu.yaml", "include: more.yaml"), ("more.yaml", keys)]);
    assert_eq!(included.unwrap(), load(keys).unwrap());
    let main = ("insitu.yaml", "include: more.yaml\nschedule: 2h");
    assert!(load_files(&[main, ("more.yaml", keys)]).unwrap_err().contains("already set"));
}

#[test]
fn in_a_map_of_any_size_a_key_is_given_once_and_wins_over_a_merged_one() {
    for size in [1, 15, 16, 17, 40] {
        let keys: String = (0..size).map(|n| format!("k{n}: {n}, ")).collect();
        let read = |more: String| {
            insitu_config::yaml::from_str::<serde_json::Value>(&format!("{{ {keys} {more} }}"))
        };
        for key in [0, size - 1] {
            assert!(read(format!("k{key}: x")).unwrap_err().cause.contains("given twice"));
            let merged = read(format!("<<: [{{ k{key}: x, new: 1 }}, {{ new: 2 }}]")).unwrap();
            assert_eq!([&merged[format!("k{key}")], &merged["new"]], [key, 1]);
        }
        assert!(read("<<: {}, <<: {}".into()).unwrap_err().cause.contains("given twice"));
    }
}

#[test]
fn alias_bombs_and_deep_nesting_are_refused() {
    let levels = (1..30).map(|level| {
        format!("x-{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))
    });
    assert_refused(&format!("x-0: &a0 [boom]\n{}", levels.collect::<String>()), &["alias"]);
    let chain = (1..70).map(|level| format!("x-{level}: &a{level} [*a{}]\n", level - 1));
    assert_refused(
        &format!("x-0: &a0 []\n{}", chain.collect::<String>()),
        &["nested more than 64"],
    );
    assert_refused("x-loop: &a [*a]", &["its own anchor"]);
    assert_refused(
        &format!("x-deep: {}{}", "[".repeat(100_000), "]".repeat(100_000)),
        &["nested more than 64"],
    );
}

#[test]
fn amounts_are_read_in_any_letter_case() {
    let read = |text: &str| text.parse::<Needs>().map(|needs| needs.0);
    let expected = Resources::from_iter([
        ("cpu", 1500),
        ("memory", 64 << 20),
        ("battery", 5),
        ("uplink", 2_000_000),
    ]);
    assert_eq!(read("cpu=1.5,memory=64Mi,battery=5%,uplink=2M"), Ok(expected.clone()));
    assert_eq!(read("CPU=1500M,Memory=64 mib,battery=5,uplink=2m"), Ok(expected));
    for bad in ["cpu=-1", "cpu=1Gi", "memory=1e99", "memory=9999999Ti", "cpu=1,CPU=2", "cpu"] {
        assert!(read(bad).is_err(), "{bad}");
    }
    let keep_free: KeepFree = serde_json::from_str(r#"{ "cpu": "30%" }"#).unwrap();
    let total = Resources::from_iter([("cpu", 2000), ("memory", 1000)]);
    assert_eq!(keep_free.of(&total), Resources::from_iter([("cpu", 600), ("memory", 20)]));
}

#[test]
fn addresses_are_parsed_alike_with_and_without_a_port() {
    for (text, host, port) in [
        ("http://[::1]", "::1", 80),
        ("[::1]:81", "::1", 81),
        ("redis://LocalHost", "localhost", 6379),
    ] {
        let address: Address = text.parse().unwrap();
        assert_eq!(
            (address.host().as_str(), address.port(), address.is_loopback()),
            (host, port, true)
        );
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    assert!(
        !"http://user:hunter2@db".parse::<Address>().unwrap_err().to_string().contains("hunter2")
    );
}

#[test]
fn a_command_line_in_place_of_a_list_is_refused_before_anything_depends_on_it() {
    let block = |restore| {
        format!(
            "components:\n  a:\n    address: a\n    block: {{ sole_writer: true, snapshot: save, restore: {restore} }}"
        )
    };
    assert_refused(&block("cp saved live"), &[":4:", "write a list"]);
    assert!(load(&block("['/my tools/load']")).is_ok());
    assert_refused(
        "components: { a: {} }\non_fail: { command: helm rollback }",
        &[":2:", "write a list"],
    );
}
