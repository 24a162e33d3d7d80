//! Loads a system file, with those that it includes.

use std::{collections::HashSet, io, path::Path};

use insitu_model::{Definition, Environment, Problem, System, Template};

use crate::{Diagnostic, LoadError, MAX_FILES, Sources, read_text, yaml};

#[derive(Debug)]
pub struct Loaded {
    pub system: System,
    pub sources: Sources,
}

/// Loads and validates a system, filling `{{ env.X }}` from this process's environment.
pub fn load(file: &Path) -> Result<Loaded, LoadError> {
    load_with(file, &|name| std::env::var(name).ok())
}

pub fn load_with(file: &Path, environment: Environment<'_>) -> Result<Loaded, LoadError> {
    let (definition, sources) = read_definition(file, environment)?;
    match System::from_file(definition) {
        Ok(system) => Ok(Loaded { system, sources }),
        Err(problems) => Err(sources.error(problems)),
    }
}

/// Reads and joins the files, and validates nothing.
pub fn read_definition(
    file: &Path,
    environment: Environment<'_>,
) -> Result<(Definition, Sources), LoadError> {
    let mut sources = Sources::default();
    let mut whole: Option<Definition> = None;
    let mut waiting = vec![file.to_owned()];
    let mut seen = HashSet::new();
    while let Some(file) = waiting.pop() {
        let text = read_text(&file).map_err(|error| unreadable(&file, &error, whole.is_some()))?;
        if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            continue;
        }
        let mut part: Definition = yaml::from_str_with(&text, environment)
            .map_err(|error| Diagnostic::new(&file, &text, error))?;
        if seen.len() > MAX_FILES {
            let cause = format!("more than {MAX_FILES} files are included");
            return Err(
                Diagnostic::new(&file, "", yaml::Error::new(cause, "join some of them")).into()
            );
        }
        let folder = file.parent().unwrap_or(Path::new(""));
        waiting.extend(part.include.drain(..).rev().map(|included| folder.join(included)));
        part.anchor_at(&std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.into()));
        sources.0.push((file, text));
        read_certificates(&mut part).map_err(|problem| sources.error(vec![problem]))?;
        match &mut whole {
            None => whole = Some(part),
            Some(whole) => {
                whole.merge(part).map_err(|problem| sources.error(vec![problem]))?;
            }
        }
    }
    Ok((whole.unwrap_or_default(), sources))
}

/// Puts each component's certificates in place of their relative paths, so that they get to every agent.
fn read_certificates(definition: &mut Definition) -> Result<(), Problem> {
    for (name, component) in &mut definition.components {
        for (key, source) in [("ca", &mut component.tls.ca), ("cert", &mut component.tls.cert)] {
            let path = source.as_ref().and_then(Template::literal);
            let is_file =
                |text: &&str| !text.contains("-----BEGIN") && Path::new(text).is_relative();
            let Some(path) = path.filter(is_file) else { continue };
            let problem =
                |cause, remedy| Problem::new(&["components", name, "tls", key], cause, remedy);
            let pem = read_text(&component.folder.join(path)).map_err(|error| {
                problem(format!("cannot read {path}: {error}"), "name a PEM file")
            })?;
            if pem.contains("PRIVATE KEY") || !pem.contains("-----BEGIN") {
                let cause = format!("{path} must hold certificates in PEM, and no key");
                return Err(problem(cause, "keep a key in a file of its own, named under `key`"));
            }
            *source = Some(Template::data(pem));
        }
    }
    Ok(())
}

fn unreadable(file: &Path, error: &io::Error, included: bool) -> Diagnostic {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound if included => "correct its name under `include:`",
        io::ErrorKind::NotFound => "name another with -f FILE, or write one with `insitu init`",
        io::ErrorKind::InvalidData => "save it as UTF-8",
        io::ErrorKind::FileTooLarge => "split it with `include:`",
        _ => "name a file that you may read",
    };
    Diagnostic::new(file, "", yaml::Error::new(format!("cannot read the file: {error}"), remedy))
}
