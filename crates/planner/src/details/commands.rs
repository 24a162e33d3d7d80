//! The commands that a test's isolation runs: a block's on the live state, and a copy's.

use insitu_model::{Block, CopyKind, Duplicate, PlannedTest, System, Technique, Template};
use serde_json::{Map, Value};

use super::spelling::{visible, with_rest, without_credentials, word};

const HIDDEN: &str = "…";

/// One line for each, such as `restore of live db: cp saved db`.
pub fn commands(system: &System, planned: &PlannedTest) -> Vec<String> {
    let rehearsed = planned.rehearsal.iter().flat_map(|it| it.test.isolation.iter());
    let only_rehearsed = rehearsed.filter(|(name, how)| planned.isolation.get(name) != Some(how));
    let mut lines = Vec::new();
    for (name, technique) in planned.isolation.iter().chain(only_rehearsed) {
        if !matches!(technique, Technique::Block | Technique::Duplicate) {
            continue;
        }
        let Some(component) = system.components.get(name) else { continue };
        let (on, own) = match (technique, &component.block, &component.duplicate) {
            (Technique::Block, Some(block), _) => ("live", of_block(block)),
            (Technique::Duplicate, _, Some(duplicate)) => ("a copy of", of_copy(duplicate)),
            _ => continue,
        };
        let own = own.into_iter().filter(|(_, command)| !command.is_empty());
        lines.extend(own.map(|(key, command)| visible(format!("{key} of {on} {name}: {command}"))));
    }
    lines
}

fn of_block(block: &Block) -> Vec<(&'static str, String)> {
    let commands = [
        ("hold", block.hold.as_ref()),
        ("snapshot", Some(&block.snapshot)),
        ("state", block.state.as_ref().map(|state| &state.command)),
        ("restore", Some(&block.restore)),
        ("release", block.release.as_ref()),
    ];
    let spelled = |(key, command): (_, Option<&Vec<String>>)| {
        Some((key, line(command?.iter().map(String::as_str))))
    };
    commands.into_iter().filter_map(spelled).collect()
}

fn of_copy(duplicate: &Duplicate) -> Vec<(&'static str, String)> {
    let spelled = |command: &[Template]| {
        let words = without_credentials(&command);
        line(words.as_array().into_iter().flatten().filter_map(Value::as_str))
    };
    let mut keys = Map::new();
    let start = match duplicate.kind() {
        CopyKind::Process(command) => spelled(command),
        CopyKind::Container(docker) => {
            let source = [("image", &docker.image), ("container", &docker.container)];
            let named = source.into_iter().filter_map(|(key, it)| Some((key.into(), it.clone()?)));
            keys.extend(named.map(|(key, name)| (key, name.into())));
            format!("docker {}", spelled(&docker.command)).trim_end().into()
        }
        _ => String::new(),
    };
    if !start.is_empty() && !duplicate.env.is_empty() {
        keys.insert("env".into(), without_credentials(&duplicate.env));
    }
    vec![("start", with_rest(start, keys)), ("seed", spelled(&duplicate.seed))]
}

fn line<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.map(|text| word(&without_passwords(text))).collect::<Vec<_>>().join(" ")
}

/// Hides the password in `scheme://user:password@host` and in `PGPASSWORD=password`.
fn without_passwords(text: &str) -> String {
    let hide = |part: &str| {
        if let Some((scheme, rest)) = part.split_once("://")
            && let Some((login, place)) = rest.rsplit_once('@')
            && let Some((user, _)) = login.split_once(':')
        {
            return format!("{scheme}://{user}:{HIDDEN}@{place}");
        }
        match part.to_ascii_lowercase().split_once("password=") {
            Some((before, _)) => format!("{}{HIDDEN}", &part[..before.len() + "password=".len()]),
            None => part.into(),
        }
    };
    text.split(' ').map(hide).collect::<Vec<_>>().join(" ")
}
