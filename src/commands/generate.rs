use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use insitu_config::{LoadError, Loaded};
use insitu_generate::{Suite, generate, install, is_as_generated};
use insitu_model::{Model, System, suggest};
use serde_json::{Value, json};

use super::Global;
use crate::{
    exit::{Exit, Failure},
    models,
    process::Finished,
    report::{self, counted},
};

/// What `include:` takes.
const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A component that has a `model`
    component: String,
    /// Write the tests to this file. Only one that this wrote and nobody has edited is replaced
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// In their place, write random walks of the same total length
    #[arg(long, value_name = "SEED")]
    random: Option<u64>,
}

pub fn execute(Args { component, output, random }: Args, global: &Global) -> Finished {
    let Loaded { system, sources } = load(&global.file, output.as_deref())?;
    let model = model_of(&system, &component)?;
    let suite = generate(&system, &component, model, random)
        .and_then(|suite| install(&system, std::slice::from_ref(&suite)).map(|_| suite))
        .map_err(|problems| sources.error(problems))?;

    let home = output.as_ref().unwrap_or(&global.file);
    let folder = folder_of(home).map_err(|error| cannot_write(home, &error))?;
    if let Some(file) = &output {
        replace(file, &suite.to_yaml(&folder), &component)?;
    }
    let purposes = if random.is_some() { 0 } else { model.purposes.len() };
    let summary = summary(&suite, purposes, output.as_deref());
    let json = if global.json { to_json(&suite, &folder, output.as_deref()) } else { Value::Null };
    report::print(global, &json, || match output {
        Some(_) => summary.clone(),
        None => suite.to_yaml(&folder),
    })?;
    models::warn(suite.gaps.iter().map(|gap| gap.to_problem(&component)).collect(), &sources);
    if model.fresh && system.components.get(&component).is_some_and(|it| it.duplicate.is_none()) {
        report::warn(&format!(
            "these tests start from a new copy, so they will not run until {component} has a `duplicate`; \
             if the model's start also holds at the live component, say `fresh: false` in it"
        ));
    }
    if output.is_none() && !global.json {
        let _ = io::stderr().write_all(summary.as_bytes());
    }
    Ok(if suite.gaps.is_empty() { Exit::Pass } else { Exit::Inconclusive })
}

/// The system file may already include the file that is about to be written.
pub(super) fn load(file: &Path, output: Option<&Path>) -> Result<Loaded, LoadError> {
    let stand_in = output.filter(|output| *output != file && File::create_new(output).is_ok());
    let loaded = insitu_config::load(file);
    stand_in.iter().for_each(|empty| _ = fs::remove_file(empty));
    loaded
}

fn model_of<'a>(system: &'a System, name: &str) -> Result<&'a Model, Failure> {
    let component = system.components.get(name).ok_or_else(|| {
        let nearest = suggest(name, system.components.keys().map(String::as_str));
        Failure::input(format!("no component is named `{name}`; {nearest}"))
    })?;
    component.model.as_deref().ok_or_else(|| {
        Failure::input(format!(
            "{name} has no `model`; give it one, such as:\n  model:\n    transitions:\n      \
             look: {{ steps: {{ http: /, expect: {{ status: 200 }} }} }}"
        ))
    })
}

fn folder_of(file: &Path) -> io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    fs::create_dir_all(folder).and_then(|()| folder.canonicalize())
}

fn cannot_write(file: &Path, error: &io::Error) -> Failure {
    Failure::input(format!("cannot write {}: {error}", file.display()))
}

/// The new text takes the old one's place in one move, so that no command ever loads half of it.
fn replace(file: &Path, text: &str, component: &str) -> Result<(), Failure> {
    let is_ours = |size: u64| {
        let mut old = String::new();
        let read =
            File::open(file).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut old));
        read.is_ok() && size <= MAX_FILE_BYTES && is_as_generated(&old, component)
    };
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(Failure::input(
            "the tests would pass the 32 MiB that one file may have; observe less",
        ));
    }
    let written = match fs::metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => write_new(file, text),
        Err(error) => Err(error),
        Ok(old) if old.is_file() && is_ours(old.len()) => file.canonicalize().and_then(|file| {
            let draft = file.with_added_extension(format!("{}.new", std::process::id()));
            write_new(&draft, text).and_then(|()| fs::rename(&draft, file))
        }),
        Ok(_) => {
            return Err(Failure::input(format!(
                "{} is left as it is, since it was edited or was not generated from the model of {component}; \
                 remove it, or name another file",
                file.display()
            )));
        }
    };
    written.map_err(|error| cannot_write(file, &error))
}

fn write_new(file: &Path, text: &str) -> io::Result<()> {
    File::create_new(file)?.write_all(text.as_bytes()).inspect_err(|_| _ = fs::remove_file(file))
}

fn summary(suite: &Suite, purposes: usize, file: Option<&Path>) -> String {
    let (tests, steps) = (counted(suite.tests.len(), "test"), counted(suite.steps(), "step"));
    let mut covered = format!("{} of {}", suite.covered, counted(suite.transitions, "transition"));
    if purposes > 0 {
        let met: usize = suite.tests.iter().map(|test| test.purposes.len()).sum();
        covered += &format!(", {met} of {}", counted(purposes, "purpose"));
    }
    let place = file.map_or(String::new(), |file| format!(" to {}", file.display()));
    report::plain(&format!("Wrote {tests} of {steps} in all{place}: {covered}.\n"))
}

fn to_json(suite: &Suite, folder: &Path, file: Option<&Path>) -> Value {
    let tests = suite.tests.iter().map(|one| {
        json!({ "name": one.name, "purposes": one.purposes, "path": one.path, "test": one.definition(folder) })
    });
    json!({
        "component": suite.component, "file": file.map(Path::to_string_lossy),
        "transitions": suite.transitions, "covered": suite.covered, "steps": suite.steps(),
        "tests": tests.collect::<Vec<_>>(), "gaps": suite.gaps,
    })
}
