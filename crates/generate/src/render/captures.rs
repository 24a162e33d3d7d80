//! Names the captured values of one test, and drops the captures that no step uses.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

#[derive(Default)]
pub struct Captures {
    /// By the number of the capture in the walk.
    names: HashMap<usize, String>,
    taken: HashSet<String>,
    /// By the model's name, how often that was captured.
    counts: HashMap<String, usize>,
    used: HashSet<String>,
}

impl Captures {
    /// `token`, then `token-2`, as an older value may still be needed.
    pub fn name(&mut self, number: usize, stem: &str) -> String {
        let count = self.counts.entry(stem.into()).or_default();
        let name = self.names.entry(number).or_insert_with(|| {
            loop {
                *count += 1;
                let name = if *count == 1 { stem.into() } else { format!("{stem}-{count}") };
                if self.taken.insert(name.clone()) {
                    return name;
                }
            }
        });
        name.clone()
    }

    /// `None` if no step so far captures it.
    pub fn use_of(&mut self, number: usize) -> Option<&str> {
        let name = self.names.get(&number)?;
        self.used.insert(name.clone());
        Some(name)
    }

    /// An unused capture still checks that its value is there, so that becomes an expectation. One
    /// stays if it masks a secret, or is in a branch, which `expect` would choose.
    pub fn drop_unused(&mut self, step: &mut Map<String, Value>) {
        let Some(Value::Object(captures)) = step.shift_remove("capture") else { return };
        let mut kept = Map::new();
        for (name, source) in captures {
            self.taken.remove(&name);
            if self.used.contains(&name) || source.get("secret").is_some() {
                kept.insert(name, source);
            } else {
                expect_presence(step, &source);
            }
        }
        step.extend((!kept.is_empty()).then(|| ("capture".into(), kept.into())));
    }

    /// Whether a branch has an unused capture, once each step has been through [`Self::drop_unused`].
    pub fn keeps_unused(&self) -> bool {
        !self.taken.is_subset(&self.used)
    }
}

fn expect_presence(step: &mut Map<String, Value>, source: &Value) {
    let text = |key: &str| source.get(key).and_then(Value::as_str);
    let rule = text("regex").map_or(json!({ "exists": true }), |regex| json!({ "regex": regex }));
    let keys = match (text("json"), text("header")) {
        (Some(path), _) => vec!["json", path],
        (_, Some(name)) => vec!["headers", name],
        _ if text("regex").is_none() => return,
        _ => vec![if step.contains_key("exec") { "stdout" } else { "body" }],
    };
    // What the step already expects of that place says more.
    let Some((last, outer)) = keys.split_last() else { return };
    let expect = step.entry("expect").or_insert(json!({}));
    let place = outer.iter().fold(expect, |place, key| &mut place[*key]);
    if place.get(last).is_none() {
        place[*last] = rule;
    }
}
