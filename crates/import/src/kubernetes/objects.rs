//! The objects in a set of manifests.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use walkdir::WalkDir;

use crate::{
    Location, Request, Result,
    files::Files,
    tree::{self, Node},
};

pub struct Object {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub node: Node,
}

/// By kind, namespace and name. Of two with the same three the later counts, as with `kubectl apply`.
pub struct Objects(IndexMap<[String; 3], Object>);

/// The kinds that an import looks into. Others may have any name.
const KINDS: &str = "ConfigMap CronJob DaemonSet Deployment Job Pod ReplicaSet \
    ReplicationController Rollout Secret Service StatefulSet";

impl Objects {
    pub fn read(request: &Request<'_>, files: &Files) -> Result<Self> {
        let mut objects = Self(IndexMap::new());
        for path in request.paths {
            for file in manifests(path, files)? {
                for document in tree::parse(&file, files)? {
                    objects.add(document, request.namespace, files)?;
                }
            }
        }
        Ok(objects)
    }

    fn add(&mut self, node: Node, namespace: &str, files: &Files) -> Result<()> {
        let kind = node.text_at("kind").unwrap_or_default().to_owned();
        if kind == "List" {
            return node
                .items_at("items")
                .iter()
                .try_for_each(|it| self.add(it.clone(), namespace, files));
        }
        let bare = kind.trim_matches(|c: char| !c.is_ascii_alphabetic());
        let is_meant = |known: &&str| *known != kind && known.eq_ignore_ascii_case(bare);
        if let Some(meant) = KINDS.split(' ').find(is_meant) {
            return Err(node.place.error(format!("this kind is misspelt; write `{meant}`")));
        }
        // Knative, for one, has a `Service` of its own.
        let is_foreign =
            kind == "Service" && node.text_at("apiVersion").is_some_and(|it| it != "v1");
        let is_owned = !node.items_at("metadata.ownerReferences").is_empty()
            && matches!(kind.as_str(), "Job" | "Pod" | "ReplicaSet");
        if !KINDS.split(' ').any(|known| known == kind) || is_foreign || is_owned {
            return Ok(());
        }
        let Some(name) = node.text_at("metadata.name") else {
            files.warn(
                &node.place,
                format!("this {kind} is left out, as it has no `metadata.name`"),
            );
            return Ok(());
        };
        let namespace = node.text_at("metadata.namespace").unwrap_or(namespace);
        if let Some(unfit) = [name, namespace].into_iter().find(|it| !is_name(it)) {
            let what = if unfit == name { "name" } else { "namespace" };
            let remedy =
                "use lower-case letters, digits, `-` and `.`, or render the template first";
            return Err(node.place.error(format!("this {kind} has no valid {what}; {remedy}")));
        }
        let (name, namespace, place) = (name.to_owned(), namespace.to_owned(), node.place.clone());
        let key = [kind.clone(), namespace.clone(), name.clone()];
        if let Some(old) = self.0.insert(key, Object { kind, namespace, name, node }) {
            let Object { kind, name, node, .. } = old;
            files.warn(&place, format!("{kind} {name} replaces the one at {}", node.place));
        }
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &Object> {
        self.0.values()
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.0.get(&[kind, namespace, name].map(String::from))
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
}

/// A file itself, or a folder's YAML and JSON files at any depth, without hidden ones.
fn manifests(path: &Path, files: &Files) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let file = entry.map_err(|error| Location::of(path).error(error.to_string()))?.into_path();
        let folder = file.parent().unwrap_or(path).display();
        if file.ends_with("Chart.yaml") {
            let remedy = format!("run `helm template {folder} | insitu init --from /dev/stdin`");
            return Err(
                Location::of(&file).error(format!("a chart has to be rendered first; {remedy}"))
            );
        } else if file.file_stem().is_some_and(|stem| stem == "kustomization") {
            let remedy =
                format!("run `kubectl kustomize {folder} | insitu init --from /dev/stdin`");
            files.warn(
                &Location::of(&file),
                format!("this is not applied; for its effect {remedy}"),
            );
        } else if file.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
            && file.is_file()
        {
            found.push(file);
        }
    }
    Ok(found)
}
