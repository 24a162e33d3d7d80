//! Finds the fields whose values depend on production's data, such as the next invoice's number.
//!
//! They are stable in plays that follow each other, and differ once business has gone on. But the
//! traffic met older data than a copy does, so they show where the two disagree.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    flows::Flows,
    reply::Reply,
    request::{Slot, SlotKind},
    script::Script,
    traffic::Exchange,
    values::looks_like_id,
};

/// By route, the names of such fields. A list's is its length, and the empty name is the whole body.
#[derive(Default)]
pub struct Drifting {
    fields: HashSet<(String, String)>,
    /// The copy starts with production's data.
    pub has_live_data: bool,
}

/// The last request that used something that business had made during the recording. A copy that
/// does not find that starts without production's data, and so always alike.
pub fn witness(exchanges: &[Exchange], flows: &Flows) -> Option<usize> {
    let mut deleted = HashSet::new();
    (0..exchanges.len()).rfind(|&position| {
        let Exchange { request, reply, .. } = &exchanges[position];
        let ids = request
            .slots()
            .into_iter()
            .filter(|it| it.kind == SlotKind::Id && it.pointer.starts_with("/path"));
        let is_new = |id: &Slot| {
            flows.origins_of(id, position).any(|it| exchanges[it.exchange].request.writes())
        };
        let mut new = ids.filter(is_new).map(|id| id.text);
        if request.method == "DELETE" {
            deleted.extend(new);
            return false;
        }
        reply.is_success() && new.any(|id| !deleted.contains(&id))
    })
}

/// Whether the copy has taken a request otherwise than the live component did. To expect that would test
/// a lost login, or a name that business has since taken, and not what the request is for.
pub fn diverges(live: &Reply, own: &Reply, has_live_data: bool) -> bool {
    let route = |reply: &Reply| Vec::from_iter(reply.location().iter().map(|it| looks_like_id(it)));
    if has_live_data {
        live.status != own.status || route(live) != route(own)
    } else {
        live.is_success() && own.refuses_credentials()
    }
}

impl Drifting {
    pub fn find(played: &[(Script, Vec<Reply>)], exchanges: &[Exchange]) -> Self {
        let mut found = Self { has_live_data: true, ..Self::default() };
        for (call, reply) in
            played.iter().flat_map(|(script, replies)| script.calls.iter().zip(replies))
        {
            let live = &exchanges[call.exchange].reply;
            if call.is_added || live.status != reply.status {
                continue;
            }
            let texts = [live, reply].map(|it| Value::from(it.text.clone()));
            let (live, own) =
                live.json.as_ref().zip(reply.json.as_ref()).unwrap_or((&texts[0], &texts[1]));
            found.compare(&call.route, "", live, own);
        }
        found
    }

    fn compare(&mut self, route: &str, name: &str, live: &Value, own: &Value) {
        let differs = match (live, own) {
            (Value::Object(live), Value::Object(own)) => {
                for (key, own) in own {
                    live.get(key).into_iter().for_each(|live| self.compare(route, key, live, own));
                }
                false
            }
            (Value::Array(live), Value::Array(own)) => {
                live.iter().zip(own).for_each(|(live, own)| self.compare(route, name, live, own));
                live.len() != own.len()
            }
            _ => live != own,
        };
        self.fields.extend(differs.then(|| (route.into(), name.into())));
    }

    pub fn has(&self, route: &str, name: &str) -> bool {
        self.fields.contains(&(route.into(), name.into()))
    }
}
