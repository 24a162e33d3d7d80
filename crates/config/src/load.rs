//! Loads a system file, with those that it includes.

use std::{collections::HashSet, io, path::Path};

use indexmap::IndexMap;
use insitu_model::{Definition, Environment, Problem, System};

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
        match &mut whole {
            None => whole = Some(part),
            Some(whole) => {
                merge(whole, part).map_err(|problem| sources.error(vec![problem]))?;
            }
        }
    }
    Ok((whole.unwrap_or_default(), sources))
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

fn merge(whole: &mut Definition, part: Definition) -> Result<(), Problem> {
    fn extend<T>(
        section: &str,
        into: &mut IndexMap<String, T>,
        from: IndexMap<String, T>,
    ) -> Result<(), Problem> {
        from.into_iter().try_for_each(|(name, value)| match into.insert(name.clone(), value) {
            None => Ok(()),
            Some(_) => Err(Problem::new(
                &[section, &name],
                format!("`{name}` is already among the {section} of another file"),
                "remove or rename one of them",
            )),
        })
    }
    fn set<T>(key: &str, into: &mut Option<T>, from: Option<T>) -> Result<(), Problem> {
        from.and_then(|value| into.replace(value)).map_or(Ok(()), |_| Err(set_twice(key)))
    }
    fn set_twice(key: &str) -> Problem {
        Problem::new(&[key], format!("`{key}` is already set in another file"), "keep one of them")
    }
    if !part.name.is_empty() && part.name != whole.name {
        let cause = "an included file names another system";
        return Err(Problem::new(&["name"], cause, "keep `name` in the main file only"));
    }
    if ![whole.review, Default::default()].contains(&part.review) {
        let cause = "an included file sets `review`";
        return Err(Problem::new(&["review"], cause, "keep `review` in the main file only"));
    }
    if let Some(links) = part.links {
        whole.links.get_or_insert_default().extend(links);
    }
    whole.notify.extend(part.notify);
    if !whole.coverage.is_unset() && !part.coverage.is_unset() {
        return Err(set_twice("coverage"));
    }
    whole.coverage = whole.coverage.or(part.coverage);
    set("schedule", &mut whole.schedule, part.schedule)?;
    set("merge_window", &mut whole.merge_window, part.merge_window)?;
    set("ready_within", &mut whole.ready_within, part.ready_within)?;
    set("on_fail", &mut whole.on_fail, part.on_fail)?;
    extend("nodes", &mut whole.nodes, part.nodes)?;
    extend("components", &mut whole.components, part.components)?;
    extend("tests", &mut whole.tests, part.tests)
}
