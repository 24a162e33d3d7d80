//! Tests from models, checked by loading and reviewing the file that is written.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod errors;
mod gaps;
mod purposes;
mod random_models;
mod steps;
mod tours;

use std::fs;

use insitu_config::{Diagnostic, Loaded};
use insitu_generate::{Suite, complete, generate, is_as_generated};
use insitu_lint::review;
use serde_json::Value;

/// The model's first line is line 2 of the file.
fn system(model: &str) -> String {
    let model: String =
        model.trim_matches('\n').lines().map(|line| format!("\n  {line}")).collect();
    format!(
        "x-model: &model{model}\ncomponents: {{ it: {{ address: 'localhost:1', model: *model }} }}\n"
    )
}

/// Whatever a test generates must read back the same, and give no finding.
fn try_suite(model: &str, random: Option<u64>) -> Result<Suite, Vec<Diagnostic>> {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        fs::write(folder.path().join("insitu.yaml"), text).unwrap();
        insitu_config::load(&folder.path().join("insitu.yaml")).map_err(|error| error.diagnostics)
    };
    let Loaded { system: plain, sources } = load(&system(model))?;
    let form = plain.components["it"].model.clone().unwrap();
    let suite =
        generate(&plain, "it", &form, random).map_err(|problems| sources.locate(problems))?;
    complete(plain).map_err(|problems| sources.locate(problems))?;

    let yaml = suite.to_yaml(&folder.path().canonicalize().unwrap());
    assert!(is_as_generated(&yaml, "it"));
    fs::write(folder.path().join("tests.yaml"), &yaml).unwrap();
    let Loaded { system, sources } = load(&(system(model) + "include: tests.yaml")).unwrap();
    if random.is_none() {
        assert_eq!(review(&system, &sources).unwrap().findings, [], "{yaml}");
        assert_eq!(complete(system).unwrap().outdated, [], "{yaml}");
    }
    Ok(suite)
}

fn suite(model: &str) -> Suite {
    try_suite(model, None).unwrap_or_else(|faults| panic!("{}\n{model}", faults[0]))
}

fn steps_of(suite: &Suite, name: &str) -> Vec<Value> {
    let test = suite.tests.iter().find(|test| test.name == name).unwrap();
    test.definition("/".as_ref())["steps"].as_array().unwrap().clone()
}

/// The names of the steps of all tests.
fn moves(suite: &Suite) -> Vec<&str> {
    let steps = suite.tests.iter().flat_map(|one| &one.test.steps);
    steps.map(|step| step.name.as_deref().unwrap()).collect()
}
