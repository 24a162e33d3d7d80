//! The schema agrees with the loader, on the examples and on the manual's snippets.

use std::{fs, path::Path};

use boon::{Compiler, Schemas};
use insitu_config::yaml;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::World;

/// Returns what tells why the schema refuses a file, if it does.
fn validator(world: &World) -> impl Fn(&str) -> Result<(), String> + use<> {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource("insitu.json", world.insitu("schema").exits(0).json()).unwrap();
    let schema = compiler.compile("insitu.json", &mut schemas).unwrap();
    move |yaml| {
        let file: Value = yaml::from_str_with(yaml, &|_| Some("1".into())).unwrap();
        schemas.validate(&file, schema).map_err(|error| format!("{error:#}\n{yaml}"))
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_schema_accepts_the_starter_and_the_examples() {
    let world = World::new();
    let validate = validator(&world);
    world.insitu("init").exits(0);
    validate(&world.read("insitu.yaml")).unwrap();
    for found in WalkDir::new(root().join("examples")).into_iter().flatten() {
        let is_yaml = found.path().extension().is_some_and(|extension| extension == "yaml");
        let text = if is_yaml { fs::read_to_string(found.path()).unwrap() } else { continue };
        if text.lines().any(|line| line == "components:") && !text.starts_with("openapi:") {
            validate(&text).unwrap_or_else(|why| panic!("{}: {why}", found.path().display()));
        }
    }
}

#[test]
fn the_schema_and_the_review_accept_every_snippet_of_the_manual() {
    let world = World::new();
    let validate = validator(&world);
    let folder = root().join("docs/reference/steps");
    let pages = fs::read_dir(folder).unwrap().map(|page| page.unwrap().path());
    let pages = pages.chain([root().join("docs/reference/steps.md")]);
    let mut snippets = Vec::new();
    for page in pages {
        let scheme = match page.file_stem().unwrap().to_str().unwrap() {
            "sql" => "postgres",
            "nats" => "nats",
            "amqp" => "amqp",
            _ => "http",
        };
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        snippets.extend(blocks.map(|block| (scheme, block.to_owned())));
    }
    assert!(snippets.len() > 20);
    for (scheme, snippet) in snippets {
        let indented = snippet.lines().map(|line| format!("\n        {line}")).collect::<String>();
        let test = "tests:\n    t:\n        covers: alarm";
        let tests = match snippet.split([':', ' ']).next().unwrap() {
            "tests" | "components" => snippet.clone(),
            "-" => format!("{test}\n        steps:{indented}"),
            "tls" => format!("{test}\n        steps: {{ http: / }}{indented}"),
            "json" => format!(
                "{test}\n        steps:\n        - http: /\n          expect:{}",
                indented.replace('\n', "\n    ")
            ),
            "capture" => format!(
                "{test}\n        steps:\n        - http: /{}\n        - http: /{{{{id}}}}/{{{{page}}}}/{{{{number}}}}",
                indented.replace('\n', "\n  ")
            ),
            _ => format!("{test}{indented}"),
        };
        let components = format!(
            "components:\n  alarm: {{ address: '{scheme}://localhost:1', calls: nurse }}\n  nurse: {{ address: 'localhost:2' }}\n"
        );
        let file = if tests.starts_with("components") { tests } else { components + &tests };
        validate(&file).unwrap_or_else(|why| panic!("{why}"));
        world.system(&file);
        assert_eq!(world.insitu("check --json").exits(0).json()["findings"], json!([]), "{file}");
    }
}

#[test]
fn the_schema_refuses_what_is_mistyped() {
    let validate = validator(&World::new());
    let file = |step: &str| format!("tests: {{ t: {{ covers: a, steps: {step} }} }}");
    validate(&file("{ http: /, expect: { body: { not: { contains: 1.10 } } }, read_only: yes }"))
        .unwrap();
    for step in [
        "{ htp: / }",
        "[{ http: { pth: / } }]",
        "{ http: /, expect: { body: { not: { contain: a } } } }",
        "{ exec: { command: { a: b } } }",
        "{ alt: { verdict: maybe } }",
    ] {
        assert!(validate(&file(step)).is_err(), "{step}");
    }
}

#[test]
fn the_schema_and_the_review_accept_the_manuals_monitors() {
    let world = World::new();
    let validate = validator(&world);
    let page = fs::read_to_string(root().join("docs/reference/observe.md")).unwrap();
    for block in page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
        let around = "components:\n  web:\n    address: localhost:1\n    ";
        let file = format!("{}{block}", if block.starts_with("observe") { around } else { "" });
        validate(&file).unwrap_or_else(|why| panic!("{why}"));
        world.system(&file);
        world.insitu("check").exits(0);
    }
}
