//! A pod's settings as its containers get them: `env`, `envFrom`, commands and mounted ConfigMaps.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use indexmap::IndexMap;

use super::objects::{Object, Objects};
use crate::{Result, files::Files, mentions::names_a_secret, tree::Node};

pub struct Setting {
    /// For the reader: `DB_HOST`, `args` or `nginx.conf`.
    pub label: String,
    /// If not, it is free text.
    pub is_variable: bool,
    pub value: Node,
}

pub struct Reader<'a> {
    pub objects: &'a Objects,
    pub workload: &'a Object,
    /// What the kubelet tells each container of its namespace's Services.
    pub service_variables: &'a HashMap<String, String>,
    pub files: &'a Files,
}

type Variables = IndexMap<String, Node>;

impl Reader<'_> {
    pub fn settings(&self, pod: &Node) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        let free_text =
            |label: &str, value| Setting { label: label.into(), is_variable: false, value };
        for container in pod.items_at("initContainers").iter().chain(pod.items_at("containers")) {
            let variables = self.variables(container)?;
            for (key, words) in ["command", "args"].map(|key| (key, container.at(key))) {
                let Some(words) = words else { continue };
                let line: Vec<_> = words.items().iter().filter_map(Node::text).collect();
                settings.push(free_text(
                    key,
                    self.expand(&words.with_text(line.join(" ")), &variables)?,
                ));
            }
            let variable = |(label, value)| Setting { label, is_variable: true, value };
            settings.extend(variables.into_iter().map(variable));
        }
        for volume in pod.items_at("volumes") {
            let sources = volume.items_at("projected.sources").iter().chain([volume]);
            for reference in sources.filter_map(|source| source.at("configMap")) {
                let files = self.data("ConfigMap", reference, None)?;
                settings.extend(files.into_iter().map(|(name, text)| free_text(&name, text)));
            }
        }
        Ok(settings)
    }

    /// A later source wins over an earlier one, and `env` over all of them.
    fn variables(&self, container: &Node) -> Result<Variables> {
        let mut variables = Variables::new();
        for source in container.items_at("envFrom") {
            let prefix = source.text_at("prefix").unwrap_or_default();
            for (kind, key) in [("ConfigMap", "configMapRef"), ("Secret", "secretRef")] {
                let Some(reference) = source.at(key) else { continue };
                let data = self.data(kind, reference, None)?.into_iter();
                variables.extend(data.map(|(name, value)| (format!("{prefix}{name}"), value)));
            }
        }
        for entry in container.items_at("env") {
            let Some(name) = entry.text_at("name") else { continue };
            let value = match entry.at("value") {
                Some(value) => Some(self.expand(value, &variables)?),
                None => self.value_from(entry)?,
            };
            variables.extend(value.map(|value| (name.into(), value)));
        }
        Ok(variables)
    }

    fn value_from(&self, entry: &Node) -> Result<Option<Node>> {
        let keys =
            [("ConfigMap", "valueFrom.configMapKeyRef"), ("Secret", "valueFrom.secretKeyRef")];
        if let Some((kind, reference)) =
            keys.iter().find_map(|(kind, key)| Some((kind, entry.at(key)?)))
        {
            let key = reference.text_at("key").unwrap_or_default();
            return Ok(self.data(kind, reference, Some(key))?.into_values().next_back());
        }
        Ok(match entry.text_at("valueFrom.fieldRef.fieldPath") {
            Some("metadata.namespace") => Some(entry.with_text(&self.workload.namespace)),
            Some(_) => None,
            None => Some(entry.with_text("")),
        })
    }

    /// The entries of a ConfigMap or Secret, or only one of them.
    fn data(&self, kind: &str, reference: &Node, only: Option<&str>) -> Result<Variables> {
        let name = reference.text_at("name").unwrap_or_default();
        let Some(object) = self.objects.get(kind, &self.workload.namespace, name) else {
            if reference.flag_at("optional") != Some(true) && !only.is_some_and(names_a_secret) {
                let message =
                    format!("nothing defines {kind} {name}, so its addresses are not seen");
                self.files.warn(&reference.place, message);
            }
            return Ok(Variables::new());
        };
        let (mut data, is_secret) = (Variables::new(), kind == "Secret");
        for section in ["data", "stringData"] {
            let entries: Vec<_> = match only {
                Some(key) => Vec::from_iter(
                    object.node.get(section).and_then(|it| Some((key, it.get(key)?))),
                ),
                None => object.node.entries_at(section).collect(),
            };
            for (key, node) in entries {
                self.files.spend(node.size(), &node.place)?;
                let text = node.text().unwrap_or_default();
                let text = match is_secret && section == "data" {
                    true => decode(text).unwrap_or_default(),
                    false => text.into(),
                };
                data.insert(key.into(), Node { is_secret, ..node.with_text(text) });
            }
        }
        Ok(data)
    }

    /// `$(NAME)` takes an earlier variable and stays as it is without one. `$$` is one `$`.
    fn expand(&self, node: &Node, variables: &Variables) -> Result<Node> {
        const MAX_NAME_BYTES: usize = 256;
        let (mut text, mut expanded) = (node.text().unwrap_or_default(), String::new());
        let mut is_secret = false;
        while let Some((before, after)) = text.split_once('$') {
            let name = after.strip_prefix('(').and_then(|inside| {
                inside.get(..inside.bytes().take(MAX_NAME_BYTES).position(|byte| byte == b')')?)
            });
            let known = name.and_then(|name| {
                let own = variables.get(name);
                is_secret |= own.is_some_and(|it| it.is_secret) && !names_a_secret(name);
                let value = match own {
                    // Its punctuation would only hide the address around it.
                    Some(_) if names_a_secret(name) => "",
                    Some(own) => own.text()?,
                    None => self.service_variables.get(name)?,
                };
                Some((value, after.get(name.len() + 2..)?))
            });
            let (value, rest) = known.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
            self.files.spend(value.len(), &node.place)?;
            expanded.extend([before, value]);
            text = rest;
        }
        Ok(Node { is_secret, ..node.with_text(expanded + text) })
    }
}

fn decode(base64: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()?).ok()
}
