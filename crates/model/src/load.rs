//! Loads a system file, with those that it includes.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use indexmap::IndexMap;

use crate::{
    Definition, Fault, LoadError, Problem, Sources, System,
    yaml::{Document, Environment},
};

const LARGEST_FILE: u64 = 32 << 20;
const MOST_FILES: usize = 10_000;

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
    match System::new(definition) {
        Ok(system) => Ok(Loaded { system, sources }),
        Err(problems) => Err(LoadError { faults: sources.place(problems) }),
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
        let (real_path, text) =
            read(&file).map_err(|error| unreadable(&file, &error, whole.is_some()))?;
        if !seen.insert(real_path) {
            continue;
        }
        let mut part: Definition = Document::parse(&text)
            .and_then(|document| document.read(environment))
            .map_err(|error| Fault::new(&file, &text, error.position, error.cause, error.remedy))?;
        if seen.len() > MOST_FILES {
            let cause = format!("more than {MOST_FILES} files are included");
            return Err(Fault::new(&file, "", None, cause, Some("join some of them".into())).into());
        }
        let folder = file.parent().unwrap_or(Path::new(""));
        waiting.extend(part.include.drain(..).rev().map(|included| folder.join(included)));
        part.anchor_at(&std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.into()));
        sources.0.push((file, text));
        match &mut whole {
            None => whole = Some(part),
            Some(whole) => {
                merge(whole, part)
                    .map_err(|problem| LoadError { faults: sources.place(vec![problem]) })?;
            }
        }
    }
    Ok((whole.unwrap_or_default(), sources))
}

fn read(file: &Path) -> io::Result<(PathBuf, String)> {
    let mut text = String::new();
    let length = File::open(file)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
    if length as u64 > LARGEST_FILE {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 32 MiB"));
    }
    Ok((file.canonicalize().unwrap_or_else(|_| file.to_owned()), text))
}

fn unreadable(file: &Path, error: &io::Error, included: bool) -> Fault {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound if included => "correct its name under `include:`",
        io::ErrorKind::NotFound => "name another with -f FILE, or write one with `insitu init`",
        io::ErrorKind::InvalidData => "save it as UTF-8",
        io::ErrorKind::FileTooLarge => "split it with `include:`",
        _ => "name a file that you may read",
    };
    Fault::new(file, "", None, format!("cannot read the file: {error}"), Some(remedy.into()))
}

fn merge(whole: &mut Definition, part: Definition) -> Result<(), Problem> {
    fn extend<T>(
        section: &str,
        into: &mut IndexMap<String, T>,
        from: IndexMap<String, T>,
    ) -> Result<(), Problem> {
        from.into_iter().try_for_each(|(name, value)| match into.insert(name.clone(), value) {
            None => Ok(()),
            Some(_) => Err(Problem {
                cause: format!("`{name}` is already among the {section} of another file"),
                remedy: "remove or rename one of them".into(),
                path: vec![section.into(), name],
                rule: None,
            }),
        })
    }
    fn set<T>(key: &str, into: &mut Option<T>, from: Option<T>) -> Result<(), Problem> {
        from.and_then(|value| into.replace(value)).map_or(Ok(()), |_| Err(set_twice(key)))
    }
    fn set_twice(key: &str) -> Problem {
        Problem {
            path: vec![key.into()],
            cause: format!("`{key}` is already set in another file"),
            remedy: "keep one of them".into(),
            rule: None,
        }
    }
    if !part.name.is_empty() && part.name != whole.name {
        return Err(Problem {
            path: vec!["name".into()],
            cause: "an included file names another system".into(),
            remedy: "keep `name` in the main file only".into(),
            rule: None,
        });
    }
    if ![whole.review, Default::default()].contains(&part.review) {
        return Err(Problem {
            path: vec!["review".into()],
            cause: "an included file sets `review`".into(),
            remedy: "keep `review` in the main file only".into(),
            rule: None,
        });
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
