//! Writes a suite as a file that `include:` takes.

use std::path::{Path, PathBuf};

use insitu_config::yaml::{scalar, test_keys};
use insitu_model::{DEFAULT_TIMEOUT, Test};
use serde_json::{Map, Value, json};

use crate::{Generated, Suite};

const MARK: &str =
    "# Written by `insitu generate`, which will not replace this file once it is edited. Digest: ";

/// Ignores line endings and a byte-order mark, which editors and git may change.
fn digest(body: &str) -> String {
    blake3::hash(body.replace('\r', "").trim_end().as_bytes()).to_hex()[..16].into()
}

/// Whether [`Suite::to_yaml`] wrote this text for this component, and nobody has changed it since.
pub fn is_as_generated(text: &str, component: &str) -> bool {
    let marked = text.trim_start_matches('\u{feff}').strip_prefix(MARK);
    marked.and_then(|rest| rest.split_once('\n')).is_some_and(|(own, body)| {
        own.trim_end() == digest(body) && body.starts_with(&source(component))
    })
}

fn source(component: &str) -> String {
    format!("# From the model of {component}:")
}

impl Suite {
    /// `folder`, which is absolute, is where the file will be.
    pub fn to_yaml(&self, folder: &Path) -> String {
        let Self { component, covered, transitions, .. } = self;
        let mut body = format!("{} {covered} of {transitions} transitions.\n", source(component));
        body += if self.tests.is_empty() { "tests: {}\n" } else { "tests:" };
        self.tests.iter().for_each(|one| write_test(one, folder, &mut body));
        format!("{MARK}{}\n{body}", digest(&body))
    }
}

impl Generated {
    /// The test as a person would write it in a file in `folder`.
    pub fn definition(&self, folder: &Path) -> Map<String, Value> {
        let Ok(Value::Object(mut keys)) = serde_json::to_value(&self.test) else {
            return Map::new();
        };
        let idle = [json!(false), json!([]), json!({}), json!(DEFAULT_TIMEOUT)];
        keys.retain(|key, value| {
            !idle.contains(value) && !["basis", "clients", "folder"].contains(&key.as_str())
        });
        keys.extend(
            own_folder(&self.test, folder)
                .map(|path| ("folder".into(), json!(path.to_string_lossy()))),
        );
        let mut steps = keys.shift_remove("steps").unwrap_or_default();
        steps.as_array_mut().into_iter().flatten().for_each(shorten);
        keys.insert("steps".into(), steps);
        keys
    }
}

/// The way from `folder` to the test's, if the test needs it.
fn own_folder(test: &Test, folder: &Path) -> Option<PathBuf> {
    let has_paths = test.starts_programs() || !test.files().is_empty() || test.tls.key.is_some();
    let own = has_paths.then(|| test.folder.canonicalize().unwrap_or(test.folder.clone()))?;
    let shared =
        own.components().zip(folder.components()).take_while(|(own, other)| own == other).count();
    let up = folder.components().skip(shared).map(|_| std::path::Component::ParentDir);
    Some(up.chain(own.components().skip(shared)).collect())
        .filter(|way: &PathBuf| way != Path::new(""))
}

fn shorten(step: &mut Value) {
    let shorten = |settings: &mut Value, key: &str, start: char| {
        let is_alone = settings.as_object().is_some_and(|keys| keys.len() == 1);
        if is_alone && settings[key].as_str().is_some_and(|text| text.starts_with(start)) {
            *settings = settings[key].take();
        }
    };
    for (key, value) in step.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("http", http) => shorten(http, "path", '/'),
            ("capture", Value::Object(sources)) => {
                sources.values_mut().for_each(|source| shorten(source, "json", '$'));
            }
            _ => {}
        }
    }
}

fn write_test(one: &Generated, folder: &Path, yaml: &mut String) {
    *yaml += &format!("\n  {}:", scalar(&one.name));
    if let [_, others @ ..] = one.purposes.as_slice()
        && !others.is_empty()
    {
        *yaml += &format!(" # Also the test of: {}", others.join(", "));
    }
    yaml.push('\n');
    test_keys(&one.definition(folder), yaml);
}
