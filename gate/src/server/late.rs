//! Requests of a writing test that is not registered, and what the operator has decided about them.

use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use insitu_model::{Mark, MarkKind};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::tokens::Tokens;
use crate::lock;

const MAX_INCIDENTS: usize = 64;
/// A queue holds few messages of one test. More are likely to be business requests that kept its tag.
const MAX_DROPPED: u32 = 100;
/// A tag that has not come again for this long jams nothing.
const JAM_OVER_AFTER: Duration = Duration::from_secs(60 * 60);

pub struct LateTraffic {
    component: String,
    incidents: Mutex<VecDeque<Incident>>,
    changed: Notify,
}

#[derive(Serialize, Deserialize)]
struct Incident {
    token: String,
    hops: Vec<Mark>,
    /// A request had the token in its data, and no tag.
    lost_tag: bool,
    handling: Handling,
    last_seen: SystemTime,
}

impl Incident {
    fn is_over(&self) -> bool {
        self.last_seen.elapsed().is_ok_and(|since| since > JAM_OVER_AFTER)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handling {
    Refuse,
    /// Acknowledged and not delivered, up to this many more.
    Drop(u32),
    AsBusiness,
}

impl LateTraffic {
    /// Keeps the incidents in `file` from now on.
    pub fn open(component: String, file: PathBuf, tokens: &Tokens) -> Arc<Self> {
        let stored = std::fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let incidents: VecDeque<Incident> = stored.unwrap_or_default();
        for incident in incidents.iter().filter(|incident| incident.lost_tag) {
            tokens.remember(incident.token.clone(), incident.hops.clone());
        }
        let late =
            Arc::new(Self { component, incidents: incidents.into(), changed: Notify::new() });
        tokio::spawn(late.clone().keep_on_disk(file));
        late
    }

    /// The agent watches the file's folder, so it hears of each change at once.
    async fn keep_on_disk(self: Arc<Self>, file: PathBuf) {
        let staged = file.with_extension("late-staged");
        loop {
            self.changed.notified().await;
            let json = serde_json::to_vec(&*lock(&self.incidents));
            let save = async {
                tokio::fs::write(&staged, json?).await?;
                tokio::fs::rename(&staged, &file).await
            };
            if let Err(error) = save.await {
                tracing::warn!("cannot write {}: {error}", file.display());
            }
        }
    }

    pub fn handle(&self, token: &str, hops: Vec<Mark>, lost_tag: bool) -> Handling {
        let mut incidents = lock(&self.incidents);
        let known = incidents.iter().position(|incident| incident.token == token);
        let known = known.and_then(|position| incidents.remove(position));
        let before = known.as_ref().map(|incident| (incident.handling, incident.lost_tag));
        let (handling, last_seen) = (Handling::Refuse, SystemTime::now());
        let new = Incident { token: token.into(), hops, lost_tag, handling, last_seen };
        let mut incident = Incident { last_seen, ..known.unwrap_or(new) };
        incident.lost_tag |= lost_tag;
        incident.handling = match incident.handling {
            Handling::Drop(left) => left.checked_sub(1).map_or(Handling::Refuse, Handling::Drop),
            other => other,
        };
        let handling = incident.handling;
        let kind = |(handling, lost_tag)| (std::mem::discriminant(&handling), lost_tag);
        if before != Some((handling, incident.lost_tag)) {
            self.changed.notify_one();
        }
        if before.map(kind) != Some(kind((handling, incident.lost_tag))) {
            self.marks_of(&incident).iter().for_each(|mark| tracing::error!("{mark}"));
        }
        incidents.push_front(incident);
        if incidents.len() > MAX_INCIDENTS {
            // Anybody can make up tokens, which must not push out what the gate or an operator knows.
            let is_bare = |it: &Incident| it.hops.is_empty() && it.handling == Handling::Refuse;
            let oldest = incidents.iter().rposition(is_bare).unwrap_or(MAX_INCIDENTS);
            incidents.remove(oldest);
        }
        handling
    }

    /// The token's requests were early and not late, as from a copy that was starting.
    pub fn forget(&self, token: &str) {
        let mut incidents = lock(&self.incidents);
        if let Some(position) = incidents.iter().position(|it| it.token == token && !it.lost_tag) {
            incidents.remove(position);
            self.changed.notify_one();
        }
    }

    pub fn has_released_a_lost_tag(&self) -> bool {
        lock(&self.incidents)
            .iter()
            .any(|it| it.lost_tag && it.handling != Handling::Refuse && !it.is_over())
    }

    pub fn has_refused(&self, token: &str) -> bool {
        lock(&self.incidents).iter().any(|incident| incident.token == token)
    }

    pub fn marks(&self) -> Vec<Mark> {
        let mut marks = Vec::new();
        for mark in lock(&self.incidents).iter().flat_map(|incident| self.marks_of(incident)) {
            if !marks.contains(&mark) {
                marks.push(mark);
            }
        }
        marks
    }

    fn marks_of(&self, incident: &Incident) -> Vec<Mark> {
        let is_dropped = match incident.handling {
            Handling::Refuse => false,
            Handling::Drop(_) => true,
            Handling::AsBusiness => return Vec::new(),
        };
        if incident.lost_tag && !is_dropped && !incident.hops.is_empty() {
            return incident.hops.clone();
        }
        let from = incident.hops.iter().map(|hop| hop.component.clone()).collect();
        let mark = Mark {
            component: self.component.clone(),
            kind: MarkKind::LateTag { from, is_dropped },
        };
        if incident.is_over() { Vec::new() } else { vec![mark] }
    }

    /// Ends the refusals of every token that has come late so far.
    pub fn release(&self, as_business: bool) {
        for incident in lock(&self.incidents).iter_mut() {
            if as_business {
                incident.handling = Handling::AsBusiness;
            } else if incident.handling == Handling::Refuse {
                incident.handling = Handling::Drop(MAX_DROPPED);
            }
        }
        self.changed.notify_one();
    }
}
