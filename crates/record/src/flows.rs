//! Which values of requests came from earlier replies.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use insitu_observe::is_route_word;

use crate::{
    reply::Source,
    request::{Slot, SlotKind},
    traffic::Exchange,
    values::is_distinctive,
};

/// A value that many replies repeat is remembered from the first few.
const MAX_ORIGINS: usize = 64;

#[derive(Default)]
pub struct Flows {
    origins: HashMap<String, Vec<Origin>>,
    /// By role, the routes and places from which requests were seen to take such a value.
    pub issuers: IndexMap<String, IndexSet<(String, Source)>>,
    /// The roles whose values must not be shown.
    pub credentials: HashSet<String>,
    /// The names of the cookies that replies set, which a test's own jar keeps.
    pub cookies: HashSet<String>,
}

pub struct Origin {
    /// Its position in the recording.
    pub exchange: usize,
    pub source: Source,
    noun: Option<String>,
}

impl Flows {
    /// Also gives each exchange its route.
    pub fn find(exchanges: &mut [Exchange]) -> Self {
        let (mut flows, mut first_sent) = (Self::default(), HashSet::new());
        for position in 0..exchanges.len() {
            let (slots, mut ids) = (exchanges[position].request.slots(), HashSet::new());
            for slot in &slots {
                let Some(origin) = flows.origins_of(slot, position).next() else {
                    first_sent.extend(is_distinctive(&slot.text).then(|| slot.text.clone()));
                    continue;
                };
                let issuer = (exchanges[origin.exchange].route.clone(), origin.source.clone());
                flows.issuers.entry(slot.role.clone()).or_default().insert(issuer);
                flows.credentials.extend(slot.is_secret().then(|| slot.role.clone()));
                ids.insert(slot.pointer.as_str());
            }
            let Exchange { request, reply, route, .. } = &mut exchanges[position];
            let folded = request.segments().enumerate().map(|(at, segment)| {
                if !is_route_word(segment, at == 0) || ids.contains(&*format!("/path/{at}")) {
                    "{id}"
                } else {
                    segment
                }
            });
            *route = format!("{} /{}", request.method, Vec::from_iter(folded).join("/"));
            for issued in reply.issued() {
                if let Source::Cookie(name) = &issued.source {
                    flows.cookies.insert(name.clone());
                }
                // What a client sent first is not the component's to issue.
                let is_echo =
                    slots.iter().any(|it| it.kind != SlotKind::Other && it.text == issued.text);
                if !is_echo && !first_sent.contains(&issued.text) {
                    let known = flows.origins.entry(issued.text).or_default();
                    let origin = Origin {
                        exchange: position,
                        source: issued.source,
                        noun: issued.noun.or_else(|| request.noun()),
                    };
                    known.extend((known.len() < MAX_ORIGINS).then_some(origin));
                }
            }
        }
        flows
    }

    /// The replies before this position that the slot may have its value from, the earliest first.
    pub fn origins_of<'a>(
        &'a self,
        slot: &Slot,
        before: usize,
    ) -> impl Iterator<Item = &'a Origin> {
        // A short value turns up by chance, so its place must be for an id of the same thing.
        let is_sure = is_distinctive(&slot.text) || (slot.is_secret() && slot.text.len() >= 8);
        let fits = move |it: &&Origin| {
            is_sure || (slot.kind == SlotKind::Id && it.noun.as_ref() == Some(&slot.role))
        };
        self.origins
            .get(&slot.text)
            .into_iter()
            .flatten()
            .filter(move |it| it.exchange < before)
            .filter(fits)
    }

    /// The places in this route's replies from which requests take a value for the role.
    pub fn sources<'a>(&'a self, role: &str, route: &str) -> impl Iterator<Item = &'a Source> {
        let issuers = self.issuers.get(role).into_iter().flatten();
        issuers.filter(move |(own, _)| own == route).map(|(_, source)| source)
    }
}
