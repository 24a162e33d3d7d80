//! Keeps the credentials of the traffic out of the file.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{
    flows::Flows,
    request::{Slot, SlotKind},
    traffic::Exchange,
    values::embeds_a_credential,
};

/// Stands for a credential that the component only ever refused. It may be close to a real one.
const WRONG: &str = "not-the-right-one";
/// Shorter values turn up elsewhere by chance.
pub const MIN_RECOGNISED: usize = 6;

#[derive(Default)]
pub struct Secrets {
    /// By value.
    names: HashMap<String, String>,
    /// Those that replies gave. They are captured, and no expectation may hold one.
    issued: HashSet<String>,
}

impl Secrets {
    /// Replaces the credentials that were never accepted.
    pub fn find(exchanges: &mut [Exchange], flows: &Flows) -> Self {
        let (mut secrets, mut counts) = (Self::default(), HashMap::<String, usize>::new());
        for exchange in exchanges.iter() {
            let issued = exchange.reply.issued().into_iter().filter(|it| it.is_credential);
            secrets.issued.extend(issued.map(|it| it.text));
            let slots = exchange.request.slots().into_iter().filter(Slot::is_secret);
            for slot in slots.filter(|_| exchange.reply.is_success()) {
                secrets.names.entry(slot.text).or_insert_with(|| {
                    let name = slot.role.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    let name =
                        name.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).to_uppercase();
                    let count = counts.entry(name.clone()).or_default();
                    *count += 1;
                    if *count == 1 { name } else { format!("{name}_{count}") }
                });
            }
        }
        for (position, exchange) in exchanges.iter_mut().enumerate() {
            for slot in exchange.request.slots().iter().filter(|it| it.is_secret()) {
                let is_known = secrets.names.contains_key(&slot.text)
                    || flows.origins_of(slot, position).next().is_some();
                if let Some(value) =
                    exchange.request.keys.pointer_mut(&slot.pointer).filter(|_| !is_known)
                {
                    *value = WRONG.into();
                }
            }
        }
        secrets
    }

    /// The template for a slot that no capture fills, if it holds a credential.
    pub fn template(&self, slot: &Slot) -> Option<String> {
        let name = self
            .names
            .get(&slot.text)
            .filter(|_| slot.is_secret() || slot.text.len() >= MIN_RECOGNISED);
        let is_stale = || {
            slot.kind != SlotKind::Cookie
                && self.issued.contains(&slot.text)
                && slot.text.len() >= MIN_RECOGNISED
        };
        name.map(|name| format!("{{{{ secret.{name} }}}}"))
            .or_else(|| is_stale().then(|| WRONG.into()))
    }

    fn values(&self) -> impl Iterator<Item = &String> {
        self.names.keys().chain(&self.issued).filter(|it| it.len() >= MIN_RECOGNISED)
    }

    pub fn is_within(&self, text: &str) -> bool {
        let decoded = percent_decode_str(text).decode_utf8_lossy();
        text.len() >= MIN_RECOGNISED
            && (embeds_a_credential(text)
                || self.values().any(|value| text.contains(value) || decoded.contains(value)))
    }

    pub fn mask(&self, text: &str) -> String {
        self.values().fold(text.into(), |text, value| text.replace(value, "***"))
    }

    /// By name, the values of those that these tests name.
    pub fn used_in(&self, tests: &[Value]) -> IndexMap<String, String> {
        let text = Value::from(tests).to_string();
        let named: HashSet<_> =
            text.split("{{ secret.").skip(1).filter_map(|it| it.split(' ').next()).collect();
        let used = self.names.iter().filter(|(_, name)| named.contains(name.as_str()));
        let mut used: IndexMap<_, _> =
            used.map(|(value, name)| (name.clone(), value.clone())).collect();
        used.sort_keys();
        used
    }
}

pub fn is_made_up(slot: &Slot) -> bool {
    slot.text == WRONG
}
