//! A session as the steps of a test.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::{
    credentials::{Secrets, is_made_up},
    flows::Flows,
    reply::{Reply, Source},
    request::{Request, Slot, SlotKind},
    sessions::Session,
    traffic::Exchange,
    values::escaped,
};

/// How many of the traffic's reads are tried after each write.
const MAX_ADDED_READS: usize = 4;

#[derive(Clone, Default)]
pub struct Script {
    pub calls: Vec<Call>,
}

#[derive(Clone)]
pub struct Call {
    /// Stays the same when other calls are removed.
    pub id: usize,
    /// The position in the recording that it comes from.
    pub exchange: usize,
    pub request: Request,
    pub route: String,
    /// It did not stand here in the traffic, and shows what the write before it has changed.
    pub is_added: bool,
    /// By the pointer of a slot.
    pub bindings: Vec<(String, Binding)>,
    pub expect: Option<Value>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Binding {
    pub role: String,
    /// The call whose reply has the value. Without one, the last reply that had a value for the role.
    pub origin: Option<(usize, Source)>,
}

/// One successful example of each of the most frequent routes that only read.
pub fn usual_reads(exchanges: &[Exchange]) -> Vec<usize> {
    let mut routes = IndexMap::<&str, (usize, usize)>::new();
    for (position, exchange) in exchanges.iter().enumerate() {
        if exchange.request.method == "GET"
            && exchange.reply.is_success()
            && exchange.reply.json.is_some()
        {
            let (count, example) = routes.entry(&exchange.route).or_default();
            (*count, *example) = (*count + 1, position);
        }
    }
    routes.sort_by_key(|_, (count, _)| std::cmp::Reverse(*count));
    routes.into_values().take(MAX_ADDED_READS).map(|(_, example)| example).collect()
}

impl Script {
    pub fn new(session: &Session, reads: &[usize], exchanges: &[Exchange], flows: &Flows) -> Self {
        let mut script = Self::default();
        let (mut ids, mut issuable) = (HashMap::new(), HashSet::new());
        // By role, the value that the traffic's latest reply gave.
        let mut latest = HashMap::<&str, String>::new();
        for &position in session {
            let exchange = &exchanges[position];
            let bind = |slot: &Slot| {
                let own = flows
                    .origins_of(slot, position)
                    .find_map(|it| Some((*ids.get(&it.exchange)?, it.source.clone())));
                let is_latest = latest.get(&*slot.role) == Some(&slot.text);
                // An id or a token from before the session is most like the session's own latest.
                let may_be_issued = issuable.contains(&*slot.role)
                    && !is_made_up(slot)
                    && (slot.identifies() || flows.origins_of(slot, position).next().is_some());
                let origin = own.clone().filter(|_| !is_latest);
                (own.is_some() || may_be_issued)
                    .then(|| Binding { role: slot.role.clone(), origin })
            };
            let call = Call::new(script.calls.len(), (position, exchange), flows, bind);
            ids.insert(position, call.id);
            script.calls.push(call);
            let issued = exchange.reply.issued();
            for role in flows.issuers.keys() {
                for source in flows.sources(role, &exchange.route) {
                    issuable.insert(role.as_str());
                    let value = issued.iter().find(|it| it.source == *source);
                    latest.extend(value.map(|it| (role.as_str(), it.text.clone())));
                }
            }
            for &read in reads.iter().filter(|_| exchange.request.writes()) {
                let is_issued = |slot: &Slot| {
                    flows.issuers.contains_key(&slot.role)
                        && (slot.identifies() || flows.origins_of(slot, read).next().is_some())
                };
                let bind = |slot: &Slot| {
                    is_issued(slot).then(|| Binding { role: slot.role.clone(), origin: None })
                };
                let call = Call {
                    is_added: true,
                    ..Call::new(script.calls.len(), (read, &exchanges[read]), flows, bind)
                };
                if call.bindings.iter().all(|(_, it)| issuable.contains(&*it.role)) {
                    script.calls.push(call);
                }
            }
        }
        script
    }

    /// What really happened on a copy: the calls that were answered, each bound to the very reply
    /// that gave its values.
    pub fn into_played(self, replies: Vec<Option<Reply>>, flows: &Flows) -> (Self, Vec<Reply>) {
        let (mut played, mut kept) = (Self::default(), Vec::new());
        let (mut latest, mut present) = (HashMap::<&str, (usize, Source)>::new(), HashSet::new());
        for (mut call, reply) in self.calls.into_iter().zip(replies) {
            // A server error is nothing to expect.
            let Some(reply) = reply.filter(|it| it.status < 500) else { continue };
            for (_, Binding { role, origin }) in &mut call.bindings {
                *origin = origin.take().or_else(|| latest.get(role.as_str()).cloned());
            }
            if !call
                .bindings
                .iter()
                .all(|(_, it)| it.origin.as_ref().is_some_and(|it| present.contains(it)))
            {
                continue;
            }
            present.extend(reply.issued().into_iter().map(|it| (call.id, it.source)));
            for role in flows.issuers.keys().filter(|_| !call.is_added) {
                let mut origins = flows.sources(role, &call.route).map(|it| (call.id, it.clone()));
                latest
                    .extend(origins.find(|it| present.contains(it)).map(|it| (role.as_str(), it)));
            }
            played.calls.push(call);
            kept.push(reply);
        }
        (played, kept)
    }

    /// Keeps these calls, and those whose replies they need.
    pub fn keeping(&self, mut wanted: HashSet<usize>) -> Self {
        for call in self.calls.iter().rev() {
            if wanted.contains(&call.id) {
                wanted
                    .extend(call.bindings.iter().filter_map(|(_, it)| Some(it.origin.as_ref()?.0)));
            }
        }
        Self { calls: self.calls.iter().filter(|it| wanted.contains(&it.id)).cloned().collect() }
    }

    /// The name of each value that is captured, in the order of first use: `order`, `order_2`.
    pub fn variables(&self) -> IndexMap<&Binding, String> {
        let (mut names, mut counts) = (IndexMap::new(), HashMap::<String, usize>::new());
        for (_, binding) in self.calls.iter().flat_map(|call| &call.bindings) {
            names.entry(binding).or_insert_with(|| {
                let role = binding.role.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                let role = if ["env", "now", "secret", "test", "uuid"].contains(&&*role) {
                    format!("the_{role}")
                } else {
                    role
                };
                let count = counts.entry(role.clone()).or_default();
                *count += 1;
                if *count == 1 { role } else { format!("{role}_{count}") }
            });
        }
        names
    }

    /// Without `secrets`, credentials are written out.
    pub fn steps(&self, flows: &Flows, secrets: Option<&Secrets>) -> Vec<Value> {
        let variables = self.variables();
        let step = |call: &Call| {
            let mut captures = Map::new();
            for (binding, name) in &variables {
                let source = match &binding.origin {
                    Some((id, source)) => Some(source).filter(|_| *id == call.id),
                    None => {
                        flows.sources(&binding.role, &call.route).next().filter(|_| !call.is_added)
                    }
                };
                // A step withholds its reply if a secret capture finds nothing, and a play is for the replies.
                let is_secret = secrets.is_some() && flows.credentials.contains(&binding.role);
                captures.extend(source.map(|source| (name.clone(), capture(source, is_secret))));
            }
            let mut step = json!({ "http": call.http(&variables, secrets) });
            step["expect"] = call
                .expect
                .clone()
                .unwrap_or_else(|| json!({ "status": ["2xx", "3xx", "4xx", "5xx"] }));
            if !captures.is_empty() {
                step["capture"] = captures.into();
            }
            step
        };
        self.calls.iter().map(step).collect()
    }
}

fn capture(source: &Source, is_secret: bool) -> Value {
    let mut keys = source.capture();
    match source {
        _ if is_secret => keys["secret"] = true.into(),
        Source::Json(_) => return keys["json"].take(),
        _ => {}
    }
    keys
}

impl Call {
    fn new(
        id: usize,
        (position, exchange): (usize, &Exchange),
        flows: &Flows,
        bind: impl Fn(&Slot) -> Option<Binding>,
    ) -> Self {
        let mut request = exchange.request.clone();
        if let Some(cookies) = request.keys.get_mut("cookies").and_then(Value::as_object_mut) {
            cookies.retain(|name, _| !flows.cookies.contains(name));
        }
        let slots = request.slots().into_iter().filter(|slot| slot.kind != SlotKind::Cookie);
        let bindings =
            slots.filter_map(|slot| Some((slot.pointer.clone(), bind(&slot)?))).collect();
        Self {
            id,
            exchange: position,
            request,
            route: exchange.route.clone(),
            is_added: false,
            bindings,
            expect: None,
        }
    }

    /// It reads something that the test has not made.
    pub fn reads_common_data(&self) -> bool {
        let names_its_own = |at: &str| at.starts_with("/path") || at.starts_with("/query");
        !self.request.writes() && !self.bindings.iter().any(|(at, _)| names_its_own(at))
    }

    pub fn is_like(&self, other: &Self) -> bool {
        let unbound = |call: &Self| {
            let mut keys = call.request.keys.clone();
            call.bindings
                .iter()
                .for_each(|(pointer, _)| drop(keys.pointer_mut(pointer).map(Value::take)));
            keys
        };
        self.route == other.route
            && self.bindings == other.bindings
            && unbound(self) == unbound(other)
    }

    fn http(&self, variables: &IndexMap<&Binding, String>, secrets: Option<&Secrets>) -> Value {
        let mut keys = escaped(&self.request.keys);
        let hidden = secrets.into_iter().flat_map(|secrets| {
            self.request
                .slots()
                .into_iter()
                .filter_map(|slot| Some((slot.pointer.clone(), secrets.template(&slot)?)))
        });
        let bound = self
            .bindings
            .iter()
            .filter_map(|(at, it)| Some((at.clone(), format!("{{{{ {} }}}}", variables.get(it)?))));
        for (pointer, template) in hidden.chain(bound) {
            if let Some(value) = keys.pointer_mut(&pointer.replace("{{", r#"{{ "{{" }}"#)) {
                *value = template.into();
            }
        }
        if let Some(scheme) = &self.request.scheme {
            let auth = keys.as_object_mut().and_then(|it| it.shift_remove("auth"));
            let token = auth.as_ref().and_then(|it| it["bearer"].as_str()).unwrap_or_default();
            let scheme = escaped(&scheme.as_str().into());
            keys["headers"]["authorization"] =
                format!("{} {token}", scheme.as_str().unwrap_or_default()).into();
        }
        let segments = keys["path"].as_array().into_iter().flatten().filter_map(Value::as_str);
        keys["path"] = segments.flat_map(|segment| ["/", segment]).collect::<String>().into();
        let mut http = Map::from_iter(
            (self.request.method != "GET").then(|| ("method".into(), json!(self.request.method))),
        );
        let own = keys.as_object_mut().map(std::mem::take).unwrap_or_default();
        http.extend(own.into_iter().filter(|(key, value)| key != "cookies" || *value != json!({})));
        match http.get("path").filter(|path| http.len() == 1 && **path != "") {
            Some(path) => path.clone(),
            None => http.into(),
        }
    }
}
