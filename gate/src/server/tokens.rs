//! The tokens that a gate knows: those of running tests, and those of writing tests that have ended.

use std::{
    collections::{HashMap, hash_map},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use insitu_model::{
    GateView, Mark, TrafficCounts, WriteValues,
    tag::{TOKEN_BYTES, WRITING_PREFIX, is_read_only, is_writing},
};
use memchr::memmem::Finder;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::{
    lease::{Admission, TestRequest},
    likeness::Words,
    saved::Tally,
    traffic::Traffic,
};
use crate::{Error, lock, proxy::Upstream};

/// For how long untagged writes are still searched for the token of a test that has ended.
const REMEMBERED_FOR: Duration = Duration::from_secs(10 * 60);
const MAX_REMEMBERED: usize = 10_000;
/// A test's copies on other nodes may be stopped this much later than its token is unregistered.
const UNDOING: Duration = Duration::from_secs(1);
/// With no business write for this long, one that comes during a test may well be the test's.
const IDLE_AFTER: Duration = Duration::from_secs(60);

pub struct Tokens {
    known: Mutex<Known>,
    /// While this is false, an untagged request needs no second look.
    knows_any: AtomicBool,
    traffic: Arc<Traffic>,
    late_refusals: AtomicU64,
}

#[derive(Default)]
struct Known {
    registered: HashMap<String, Entry>,
    ended: HashMap<String, Ended>,
    /// When the last of `ended` is forgotten.
    remembers_until: Option<Instant>,
    /// The total of untagged writes after a test that found the gate idle, and brought it only those.
    suspect_total: Option<u64>,
}

struct Entry {
    rule: Rule,
    /// The marks that a lost tag would earn: one for each live caller that gets the test's writes.
    hops: Vec<Mark>,
    /// `untagged` and `others_refused` are the gate's totals at the time of registration.
    counts: TrafficCounts,
    unmarked: Vec<WriteValues>,
    /// The gate at the time of registration.
    found: Business,
    activity: Arc<Activity>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Business {
    Writing,
    Idle,
    /// Idle, but for untagged writes during the last writing test.
    Suspect,
}

struct Ended {
    hops: Vec<Mark>,
    at: Instant,
}

pub enum Rule {
    Pass,
    Divert(Arc<Upstream>),
    Admit(Arc<Admission>),
    Refuse,
}

/// What becomes of a tagged request.
pub enum Decision {
    Pass(Open),
    Divert(Arc<Upstream>, Open),
    Admit(TestRequest),
    Refuse(&'static str),
    /// A read-only tag is never refused: a business task may have kept it.
    Untag,
    /// With the hops on which it may have come.
    NotRegistered(Vec<Mark>),
}

struct Activity {
    /// The requests that are open, and when the last one ended.
    requests: Mutex<(usize, Instant)>,
    stopped: Notify,
    is_behind_live_caller: bool,
    /// Of its writes that may have been business.
    tally: Tally,
}

/// One request of a registered test.
pub struct Open(Arc<Activity>);

impl Open {
    pub fn is_behind_live_caller(&self) -> bool {
        self.0.is_behind_live_caller
    }

    pub fn tally(&self) -> &Tally {
        &self.0.tally
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let mut requests = lock(&self.0.requests);
        *requests = (requests.0 - 1, Instant::now());
    }
}

impl Tokens {
    pub fn new(traffic: Arc<Traffic>) -> Arc<Self> {
        Arc::new(Self {
            known: Mutex::default(),
            knows_any: AtomicBool::new(false),
            traffic,
            late_refusals: AtomicU64::new(0),
        })
    }

    pub fn register(
        self: &Arc<Self>,
        token: String,
        rule: Rule,
        hops: Vec<Mark>,
        unmarked: Vec<WriteValues>,
    ) -> Result<Registered, Error> {
        crate::tag::validate(&token)?;
        let counts = self.totals();
        let activity = Arc::new(Activity {
            requests: (0, Instant::now()).into(),
            stopped: Notify::new(),
            is_behind_live_caller: !hops.is_empty(),
            tally: Tally::default(),
        });
        let mut known = lock(&self.known);
        let found = self.business(&known);
        let hash_map::Entry::Vacant(place) = known.registered.entry(token.clone()) else {
            return Err(Error::Busy("the token is registered already".into()));
        };
        place.insert(Entry { rule, hops, counts, unmarked, found, activity: activity.clone() });
        self.knows_any.store(true, Ordering::Release);
        Ok(Registered { tokens: self.clone(), token: Some(token), activity })
    }

    pub fn knows_any(&self) -> bool {
        self.knows_any.load(Ordering::Acquire) && self.forget_expired()
    }

    /// Returns whether any token is left.
    fn forget_expired(&self) -> bool {
        let mut known = lock(&self.known);
        if known.remembers_until.take_if(|until| *until <= Instant::now()).is_some() {
            known.ended.clear();
        }
        let knows_any = !known.registered.is_empty() || !known.ended.is_empty();
        self.knows_any.store(knows_any, Ordering::Release);
        knows_any
    }

    pub fn knows_a_writing_one(&self) -> bool {
        let known = lock(&self.known);
        !known.ended.is_empty() || known.registered.keys().any(|token| is_writing(token))
    }

    pub fn knows(&self, token: &str) -> bool {
        let known = lock(&self.known);
        known.registered.contains_key(token) || known.ended.contains_key(token)
    }

    /// Goes on looking for the token of a test that has ended.
    pub fn remember(&self, token: String, hops: Vec<Mark>) {
        self.remember_in(&mut lock(&self.known), token, hops);
    }

    fn remember_in(&self, known: &mut Known, token: String, hops: Vec<Mark>) {
        let at = Instant::now();
        if known.ended.len() >= MAX_REMEMBERED {
            let mut times: Vec<_> = known.ended.values().map(|it| it.at).collect();
            let (_, &mut median, _) = times.select_nth_unstable(MAX_REMEMBERED / 2);
            known.ended.retain(|_, it| it.at > median);
        }
        known.ended.insert(token, Ended { hops, at });
        known.remembers_until = Some(at + REMEMBERED_FOR);
        self.knows_any.store(true, Ordering::Release);
    }

    pub fn decide(&self, token: &str, may_write: bool) -> Decision {
        let mut known = lock(&self.known);
        let Some(entry) = known.registered.get_mut(token) else {
            if is_read_only(token) {
                return Decision::Untag;
            }
            return match known.ended.get(token) {
                Some(Ended { hops, at }) if hops.is_empty() && at.elapsed() < UNDOING => {
                    Decision::Refuse("the test token is no longer known at this gate")
                }
                ended => {
                    Decision::NotRegistered(ended.map(|it| it.hops.clone()).unwrap_or_default())
                }
            };
        };
        let open = || {
            lock(&entry.activity.requests).0 += 1;
            Open(entry.activity.clone())
        };
        let decision = match &entry.rule {
            Rule::Pass => Decision::Pass(open()),
            Rule::Divert(copy) => Decision::Divert(copy.clone(), open()),
            Rule::Admit(admission) => {
                admission.enter(may_write).map_or_else(Decision::Refuse, Decision::Admit)
            }
            Rule::Refuse if is_read_only(token) => Decision::Untag,
            Rule::Refuse => Decision::Refuse("the test may not reach this component"),
        };
        match decision {
            Decision::Refuse(_) | Decision::Untag => entry.counts.refused += 1,
            _ => entry.counts.tagged += 1,
        }
        decision
    }

    /// Finds a writing test's token in a part of an untagged request. In one that only reads, it
    /// counts only on a hop that the running test writes across.
    pub fn search(&self, bytes: &[u8], may_write: bool) -> Option<String> {
        static PREFIX: LazyLock<Finder> = LazyLock::new(|| Finder::new(WRITING_PREFIX));
        let candidates = PREFIX.find_iter(bytes).filter_map(|at| bytes.get(at..at + TOKEN_BYTES));
        let mut candidates = candidates.filter_map(|it| std::str::from_utf8(it).ok());
        let is_sought = |token: &&str| {
            let known = lock(&self.known);
            match known.registered.get(*token) {
                Some(entry) => may_write || !entry.hops.is_empty(),
                None => may_write && known.ended.contains_key(*token),
            }
        };
        candidates.find(|token| is_writing(token) && is_sought(token)).map(String::from)
    }

    pub fn knows_unmarked_writes(&self) -> bool {
        lock(&self.known).registered.values().any(|entry| !entry.unmarked.is_empty())
    }

    /// Counts an untagged write for each test whose values it has.
    pub fn compare(&self, request: &[u8]) {
        let words = Words::of(request);
        for entry in lock(&self.known).registered.values_mut() {
            entry.counts.alike += u64::from(entry.unmarked.iter().any(|it| words.include(it)));
        }
    }

    /// Counts an untagged request that had the token. Returns the hops if the test has ended.
    pub fn note_stopped(&self, token: &str) -> Option<Vec<Mark>> {
        let mut known = lock(&self.known);
        if let Some(entry) = known.registered.get_mut(token) {
            entry.counts.stopped += 1;
            entry.activity.stopped.notify_one();
            return None;
        }
        let hops = known.ended.remove(token).map(|it| it.hops).unwrap_or_default();
        self.remember_in(&mut known, token.into(), hops.clone());
        Some(hops)
    }

    pub fn view(&self, token: &str) -> GateView {
        let known = lock(&self.known);
        let counts = known.registered.get(token).map(|entry| self.counts_of(entry));
        let is_idle = self.business(&known) != Business::Writing;
        GateView { counts: counts.unwrap_or_default(), is_idle }
    }

    fn business(&self, known: &Known) -> Business {
        match self.traffic.untagged_writes() {
            (total, _) if known.suspect_total == Some(total) => Business::Suspect,
            (_, Some(last)) if last.elapsed() < IDLE_AFTER => Business::Writing,
            _ => Business::Idle,
        }
    }

    fn counts_of(&self, Entry { counts, found, activity, .. }: &Entry) -> TrafficCounts {
        let totals = self.totals();
        let untagged = totals.untagged - counts.untagged;
        let are_all_alike = *found != Business::Writing && counts.alike >= untagged;
        TrafficCounts {
            untagged,
            others_refused: totals.others_refused - counts.others_refused,
            unsaved: activity.tally.failures(),
            leaked: if are_all_alike { untagged } else { 0 },
            suspected: if *found == Business::Suspect { untagged } else { 0 },
            ..*counts
        }
    }

    fn totals(&self) -> TrafficCounts {
        TrafficCounts {
            untagged: self.traffic.untagged_writes().0,
            others_refused: self.late_refusals.load(Ordering::Relaxed),
            ..TrafficCounts::default()
        }
    }

    pub fn note_late_refusal(&self) {
        self.late_refusals.fetch_add(1, Ordering::Relaxed);
    }
}

/// A token's entry, removed on drop.
pub struct Registered {
    tokens: Arc<Tokens>,
    token: Option<String>,
    activity: Arc<Activity>,
}

impl Registered {
    /// Waits until the gate has stopped an untagged request with this token.
    pub async fn stopped_one(&self) {
        self.activity.stopped.notified().await;
    }

    /// Waits until the test has had no request here for `quiet`, counted from `since` at the earliest.
    pub async fn until_quiet(&self, since: Instant, quiet: Duration) {
        while !quiet.is_zero() {
            let (open, last_end) = *lock(&self.activity.requests);
            let quiet_at = if open > 0 { Instant::now() } else { last_end.max(since) } + quiet;
            if open == 0 && quiet_at <= Instant::now() {
                return;
            }
            sleep_until(quiet_at).await;
        }
    }

    pub fn end(&mut self) -> TrafficCounts {
        let mut known = lock(&self.tokens.known);
        let Some((token, entry)) =
            self.token.take().and_then(|it| known.registered.remove_entry(&it))
        else {
            return TrafficCounts::default();
        };
        let counts = self.tokens.counts_of(&entry);
        if entry.found != Business::Writing && !entry.hops.is_empty() && counts.untagged > 0 {
            let total = entry.counts.untagged + counts.untagged;
            known.suspect_total = (counts.tagged == 0).then_some(total);
        }
        if is_writing(&token) {
            self.tokens.remember_in(&mut known, token, entry.hops);
        }
        counts
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.end();
    }
}
