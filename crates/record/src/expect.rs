//! Turns the replies of several plays into expectations: by value what was stable, and by type what varied.

use insitu_model::step::number::{as_text, string};
use insitu_observe::is_field_name;
use serde_json::{Map, Value, json};

use crate::{
    credentials::Secrets,
    drift::Drifting,
    reply::{Reply, Source, is_wrapper},
    script::Script,
    values::{
        Part, child_path, escaped, has_a_date, is_distinctive, looks_like_id, names_a_credential,
        names_an_id, noun, type_of, words,
    },
};

const MAX_RULES: usize = 30;
const MAX_ITEMS: usize = 2;
const MAX_TEXT: usize = 200;
/// Their values are the same in plays that follow each other, but not on another day or after a deployment.
const PASSING: [&str; 12] = [
    "at",
    "build",
    "commit",
    "created",
    "date",
    "expires",
    "modified",
    "time",
    "timestamp",
    "updated",
    "uptime",
    "version",
];

/// A captured value, as it was in each play.
struct Variable {
    name: String,
    role: String,
    /// Where it was captured, if in JSON.
    path: Option<String>,
    values: Vec<String>,
}

/// The script ends before the first call whose status was not the same in all plays.
pub fn settle(
    script: Script,
    plays: &[Vec<Option<Reply>>],
    secrets: &Secrets,
    drifting: &Drifting,
) -> Script {
    let replies_at = |step: usize| {
        let replies: Vec<_> =
            plays.iter().map(|play| play.get(step)?.as_ref()).collect::<Option<_>>()?;
        let status = replies.first()?.status;
        (status < 500 && replies.iter().all(|it| it.status == status)).then_some(replies)
    };
    let replies = Vec::from_iter((0..script.calls.len()).map_while(replies_at));
    let mut script = Script { calls: script.calls.into_iter().take(replies.len()).collect() };
    let captures = Vec::from_iter(
        script.variables().into_iter().map(|(binding, name)| (binding.clone(), name)),
    );
    let mut known = Vec::new();
    for (call, replies) in script.calls.iter_mut().zip(replies) {
        let drifts = |name: &str| drifting.has(&call.route, name);
        let mut rules = Rules {
            secrets,
            drifts: &drifts,
            has_live_data: drifting.has_live_data,
            reads_common_data: call.reads_common_data(),
            subject: call.request.noun(),
            known: &known,
            captured: Vec::new(),
            json: Map::new(),
        };
        let mut new = Vec::new();
        for (binding, name) in &captures {
            let Some((_, source)) = binding.origin.as_ref().filter(|(id, _)| *id == call.id) else {
                continue;
            };
            let value = |reply: &&Reply| {
                Some(reply.issued().into_iter().find(|it| it.source == *source)?.text)
            };
            let path = if let Source::Json(path) = source { Some(path.clone()) } else { None };
            rules.captured.extend(path.clone().map(|path| (path, binding.role.clone())));
            let values = replies.iter().map(value).collect::<Option<_>>();
            new.extend(values.map(|values| Variable {
                name: name.clone(),
                role: binding.role.clone(),
                path,
                values,
            }));
        }
        call.expect = Some(rules.for_replies(&replies));
        known.extend(new);
    }
    script
}

struct Rules<'a> {
    secrets: &'a Secrets,
    /// Whether the field of this name depends on production's data.
    drifts: &'a dyn Fn(&str) -> bool,
    has_live_data: bool,
    reads_common_data: bool,
    /// What the object in hand is, by its key or else by the request's path.
    subject: Option<String>,
    known: &'a [Variable],
    /// The paths that this step captures, each with its role.
    captured: Vec<(String, String)>,
    json: Map<String, Value>,
}

fn same<T: PartialEq>(mut all: impl Iterator<Item = T>) -> Option<T> {
    let first = all.next()?;
    all.all(|other| other == first).then_some(first)
}

impl Rules<'_> {
    fn for_replies(&mut self, replies: &[&Reply]) -> Value {
        let text_drifts = (self.drifts)("");
        let mut expect = json!({ "status": replies.first().map(|it| it.status) });
        let location = same(replies.iter().map(|it| it.header("location"))).flatten();
        if let Some(location) = location.filter(|it| {
            self.is_lasting(it)
                && it.starts_with('/')
                && !it.split(['/', '=', '&']).any(looks_like_id)
        }) {
            expect["headers"]["location"] = escaped(&location.into());
        }
        let text = same(replies.iter().map(|it| it.text.as_deref()))
            .flatten()
            .filter(|it| !text_drifts && self.is_lasting(it));
        let kind =
            same(replies.iter().map(|it| it.header("content-type")?.split(';').next())).flatten();
        match (replies.iter().map(|it| it.json.as_ref()).collect::<Option<Vec<_>>>(), text, kind) {
            (Some(values), ..) => self.add("$", "", &values, true),
            (None, Some(""), _) | (None, None, None) => {}
            (None, Some(text), _) => expect["body"] = escaped(&text.into()),
            (None, None, Some(kind)) => {
                expect["headers"]["content-type"] = json!({ "contains": escaped(&kind.into()) })
            }
        }
        if !self.json.is_empty() {
            expect["json"] = std::mem::take(&mut self.json).into();
        }
        expect
    }

    fn is_lasting(&self, text: &str) -> bool {
        text.len() <= MAX_TEXT && !has_a_date(text) && !self.secrets.is_within(text)
    }

    /// Business changes such a count or amount sooner or later, even if it stood still in the recording.
    fn counts_live_data(&self, name: &str) -> bool {
        let is_count = words(name).last().is_some_and(|it| ["count", "counter"].contains(&&**it));
        self.has_live_data && (self.reads_common_data || is_count)
    }

    /// `values` has one for each play. `name` is the nearest key.
    fn add(&mut self, path: &str, name: &str, values: &[&Value], by_value: bool) {
        if self.json.len() >= MAX_RULES {
            return;
        }
        let rule = match same(values.iter().map(|it| type_of(it))) {
            None => json!({ "exists": true }),
            Some("object") => {
                // Keys that are ids belong to the data, which changes.
                let keys = values[0].as_object().into_iter().flat_map(Map::keys);
                let mut keys =
                    Vec::from_iter(keys.filter(|key| is_field_name(key) && self.is_lasting(key)));
                // The rules are few, and an object's own fields say most.
                keys.sort_by_key(|&key| values[0][key].is_object() || values[0][key].is_array());
                let own = noun(name).filter(|it| !is_wrapper(it)).or(self.subject.clone());
                let outer = std::mem::replace(&mut self.subject, own);
                for key in keys {
                    if let Some(children) =
                        values.iter().map(|it| it.get(key)).collect::<Option<Vec<_>>>()
                    {
                        self.add(
                            &child_path(path, Part::Key(key)),
                            key,
                            &children,
                            by_value && !names_a_credential(name),
                        );
                    }
                }
                self.subject = outer;
                return;
            }
            Some("array") => {
                let length = same(values.iter().map(|it| it.as_array().map(Vec::len)))
                    .flatten()
                    .filter(|_| by_value && !(self.drifts)(name) && !self.counts_live_data(name));
                self.json.insert(
                    path.into(),
                    length.map_or_else(|| json!({ "type": "array" }), |it| json!({ "count": it })),
                );
                for at in 0..if length.is_some() { MAX_ITEMS } else { 1 } {
                    if let Some(items) =
                        values.iter().map(|it| it.get(at)).collect::<Option<Vec<_>>>()
                    {
                        self.add(&child_path(path, Part::Item(at)), name, &items, length.is_some());
                    }
                }
                return;
            }
            Some(kind) => self.for_scalar(path, name, values, kind, by_value),
        };
        self.json.insert(path.into(), rule);
    }

    fn for_scalar(
        &self,
        path: &str,
        name: &str,
        values: &[&Value],
        kind: &str,
        by_value: bool,
    ) -> Value {
        let is_steady =
            by_value && !(self.drifts)(name) && !(kind == "number" && self.counts_live_data(name));
        let texts = Vec::from_iter(values.iter().map(|it| as_text(it)));
        let template = |variable: &Variable| format!("{{{{ {} }}}}", variable.name);
        let is_id = names_an_id(name) || names_a_credential(name);
        let stable = same(values.iter());
        let own_role = self.captured.iter().find(|(own, _)| own == path).map(|(_, role)| role);
        // A short value may equal an id by chance, so it must be the same field of the same thing.
        let thing = noun(name).or(self.subject.clone());
        let may_repeat = |it: &&Variable| {
            let is_same_field = noun(name).is_some()
                || it.path.as_ref().is_none_or(|path| path.ends_with(&format!(".{name}")));
            by_value && kind == "string" && (!self.has_live_data || is_distinctive(&texts[0]))
                || own_role.is_none()
                    && names_an_id(name)
                    && (by_value || !self.has_live_data)
                    && is_same_field
                    && thing.as_ref() == Some(&it.role)
        };
        if let Some(earlier) = self
            .known
            .iter()
            .rev()
            .filter(may_repeat)
            .find(|it| it.values == texts && (is_id || stable.is_none()))
        {
            return template(earlier).into();
        }
        let is_passing = words(name).last().is_some_and(|last| PASSING.contains(&&**last));
        let is_data = |value: &Value| {
            !is_id
                && !is_passing
                && own_role.is_none()
                && string(value).is_none_or(|it| self.is_lasting(it))
        };
        if let Some(value) =
            stable.filter(|it| is_steady && (["null", "boolean"].contains(&kind) || is_data(it)))
        {
            return if value.is_null() { json!({ "type": "null" }) } else { escaped(value) };
        }
        // Other data may have a value here.
        let mut rule =
            if kind == "null" { json!({ "exists": true }) } else { json!({ "type": kind }) };
        let previous = own_role.and_then(|role| self.known.iter().rfind(|it| it.role == *role));
        if let Some(previous) =
            previous.filter(|it| it.values.iter().zip(&texts).all(|(old, new)| old != new))
        {
            rule["not"] = template(previous).into();
        }
        rule
    }
}
