//! The configuration files that a service mounts.

use std::{
    fs,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{
    Location, Result,
    files::Files,
    tree::{Node, Value},
};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// A larger folder holds code or data.
const MAX_ENTRIES: usize = 500;
const MAX_DEPTH: usize = 4;
const CONFIGURATION: &str =
    "alloy cfg cnf conf config env hcl ini json properties template tmpl toml vcl xml yaml yml";
const CONTENT: &str = "crt css csv htm html key log md pem sql svg";
const NOT_LOADED: [&str; 7] =
    ["doc", "docs", "examples", "node_modules", "test", "tests", "vendor"];

/// The mounts of a service's `volumes`, by their targets, so that they merge as in Compose. Each has
/// its anchored source, unless it is a named volume.
pub fn by_target(volumes: &Node, folder: &Path) -> Value {
    let mount = |entry: &Node| {
        let mut short = entry.text().map(|text| text.split(':'));
        let (source, target) = match short.as_mut().map(|parts| (parts.next(), parts.next())) {
            Some((target, None)) => (None, target),
            Some((source, target)) => (source.filter(|it| it.starts_with(['.', '/'])), target),
            None => (
                entry.text_at("source").filter(|_| entry.text_at("type") == Some("bind")),
                entry.text_at("target"),
            ),
        };
        // Compose's own output has absolute paths, but so have the machine's files and folders.
        let is_wanted = |path: &&Path| {
            path.is_relative()
                || has_ending(path, CONFIGURATION)
                || std::path::absolute(folder.join(".")).is_ok_and(|it| path.starts_with(it))
        };
        let path =
            source.map(Path::new).filter(is_wanted).map(|path| anchored(entry, path, folder));
        Some((target?.to_owned(), path.unwrap_or(Node::new(Value::Null, &entry.place))))
    };
    Node::map(volumes.items().iter().filter_map(mount), &volumes.place).value
}

pub fn anchored(node: &Node, path: &Path, folder: &Path) -> Node {
    node.with_text(folder.join(path.strip_prefix(".").unwrap_or(path)).to_string_lossy())
}

fn has_ending(path: &Path, endings: &str) -> bool {
    let ending = path.extension().and_then(|it| it.to_str()).map(str::to_lowercase);
    endings.split(' ').any(|it| Some(it) == ending.as_deref())
}

/// The text of each file, with the file as its place. `model` has the project's `configs`.
pub fn read(service: &Node, model: &Node, files: &Files) -> Result<Vec<Node>> {
    let mut sources: Vec<_> = service.entries_at("volumes").map(|(_, source)| source).collect();
    let mut texts = Vec::new();
    for entry in service.items_at("configs") {
        let name = entry.text().or(entry.text_at("source")).unwrap_or_default();
        let Some(config) = model.get("configs").and_then(|all| all.get(name)) else { continue };
        sources.extend(config.at("file"));
        texts.extend(config.at("content").cloned());
    }
    for (source, place) in sources.iter().filter_map(|it| Some((Path::new(it.text()?), &it.place)))
    {
        let unread = |path: &Path, why: &str| {
            files.warn(place, format!("{} {why}, so its addresses are not seen", path.display()))
        };
        // Joining the project's own folder to `.` can leave nothing.
        let source = if source.as_os_str().is_empty() { Path::new(".") } else { source };
        let paths = match fs::metadata(source) {
            Ok(found) if found.is_dir() => in_folder(source),
            Ok(found) => Vec::from_iter(
                (found.is_file() && !has_ending(source, CONTENT)).then(|| source.into()),
            ),
            Err(_) => Vec::from_iter(has_ending(source, CONFIGURATION).then(|| source.into())),
        };
        for path in paths {
            let read = fs::metadata(&path)
                .map(|it| (it.len() <= MAX_FILE_BYTES).then(|| files.read_optional(&path)));
            match read {
                Ok(Some(text)) => match text? {
                    Some(text) => {
                        texts.push(Node::new(Value::Text(text.to_string()), &Location::of(&path)))
                    }
                    None if has_ending(&path, CONFIGURATION) => {
                        unread(&path, "cannot be read as text")
                    }
                    None => {}
                },
                Ok(None) if has_ending(&path, CONFIGURATION) => {
                    unread(&path, "is larger than 1 MiB")
                }
                Ok(None) => {}
                Err(_) => unread(&path, "is missing"),
            }
        }
    }
    Ok(texts)
}

/// A folder with a Compose file is a whole project, whose files name what every service calls.
fn in_folder(folder: &Path) -> Vec<PathBuf> {
    let is_loaded = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_project = || super::MAIN_FILES.iter().any(|main| entry.path().join(main).exists());
        (entry.depth() == 0 || !(name.starts_with('.') || NOT_LOADED.contains(&&*name)))
            && !is_project()
    };
    let entries = WalkDir::new(folder).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(is_loaded).take(MAX_ENTRIES).flatten();
    let paths = entries.filter(|it| it.file_type().is_file()).map(walkdir::DirEntry::into_path);
    paths.filter(|path| has_ending(path, CONFIGURATION) || path.ends_with("Caddyfile")).collect()
}
