//! How a later Compose file, or a service that extends another, changes what came before.

use std::path::Path;

use crate::tree::{Node, Tag, Value};

/// Lists that replace the earlier one. All others are appended to it.
const COMMANDS: [&str; 3] = ["command", "entrypoint", "test"];

/// Gives a service's keys one form each, so that they merge by name, and anchors its paths.
pub fn normalise(service: &mut Node, folder: &Path) {
    for (key, node) in service.as_map_mut().into_iter().flatten() {
        match key.as_str() {
            "environment" | "depends_on" | "networks" if !node.is_map() => {
                let entries = node.items().iter().filter_map(|item| {
                    Some(match item.text()?.split_once('=') {
                        Some((name, value)) => (name.into(), item.with_text(value)),
                        None => (item.text()?.into(), Node::new(Value::Null, &item.place)),
                    })
                });
                node.value = Node::map(entries, &node.place).value;
            }
            "volumes" if !node.is_map() => node.value = super::mounts::by_target(node, folder),
            "env_file" => {
                node.value =
                    Value::List(node.items().iter().map(|it| anchor(it, folder)).collect());
            }
            _ => {}
        }
    }
}

fn anchor(env_file: &Node, folder: &Path) -> Node {
    let path = env_file.text().or(env_file.text_at("path")).unwrap_or_default();
    let path = folder.join(path.strip_prefix("./").unwrap_or(path));
    let path =
        Node::map([("path".into(), env_file.with_text(path.to_string_lossy()))], &env_file.place);
    let mut anchored = env_file.clone();
    merge(&mut anchored, path);
    anchored
}

/// Tags stay on the result, as a service that extends another may yet be merged into a file.
pub fn merge(earlier: &mut Node, later: Node) {
    if later.tag.is_some() || earlier.tag == Some(Tag::Reset) {
        *earlier = later;
        return;
    }
    match (&mut earlier.value, later.value) {
        (Value::Map(entries), Value::Map(changes)) => {
            for (key, change) in *changes {
                match entries.get_mut(&key) {
                    Some(entry) if entry.is_map() || !COMMANDS.contains(&key.as_str()) => {
                        merge(entry, change);
                    }
                    _ => drop(entries.insert(key, change)),
                }
            }
        }
        (Value::List(items), Value::List(more)) => items.extend(more),
        (Value::Map(_) | Value::List(_), Value::Null) => {}
        (_, value) => *earlier = Node { value, ..later },
    }
}

/// Removes what `!reset` marks, and forgets all tags.
pub fn settle(node: &mut Node) {
    let stays = |node: &mut Node| {
        let stays = node.tag != Some(Tag::Reset);
        settle(node);
        stays
    };
    node.tag = None;
    match &mut node.value {
        Value::List(items) => items.retain_mut(stays),
        Value::Map(entries) => entries.retain(|_, node| stays(node)),
        _ => {}
    }
}
