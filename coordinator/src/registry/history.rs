//! Each node's past, in three spans of which each is thinned from the one before.
//!
//! It is read from memory. The store has a log of it, for the next start.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use insitu_model::{Levels, NodeState, NodeStatus, Sample, Span, suggest};
use insitu_state::now_ms;
use insitu_store::{Logged, NodeSample, Store};
use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use super::Registry;
use crate::Error;

/// The finest samples of a larger fleet would be gigabytes of writes a day, to save five minutes.
const MAX_LOGGED_FINELY: usize = 1000;

/// By [`Span`], oldest first.
type Past<L> = [Vec<Sample<L>>; 3];

#[derive(Default)]
pub(super) struct History<L = Levels>(Mutex<BTreeMap<String, Past<L>>>);

pub(super) trait Thinned: Logged + Copy {
    fn merge(samples: &[Sample<Self>]) -> Option<Sample<Self>>;
}

impl Thinned for Levels {
    fn merge(samples: &[Sample]) -> Option<Sample> {
        Sample::merge(samples)
    }
}

/// What the next finer span has that this one does not yet, thinned to this one's step.
fn pending<L: Thinned>(past: &Past<L>, span: Span, before: u64) -> Vec<Sample<L>> {
    let Some(finer) = (span as usize).checked_sub(1).map(|finer| &past[finer]) else {
        return Vec::new();
    };
    let taken_in = past[span as usize].last().map_or(0, |sample| sample.at);
    let fresh = &finer[finer.partition_point(|sample| sample.at <= taken_in)..];
    let fresh = &fresh[..fresh.partition_point(|sample| sample.at < before)];
    let steps = fresh.chunk_by(|a, b| a.at / span.step_ms() == b.at / span.step_ms());
    steps.filter_map(L::merge).collect()
}

impl<L: Thinned> History<L> {
    fn add(&self, span: Span, samples: &[NodeSample<L>]) {
        let mut nodes = self.0.lock();
        for (name, at, levels) in samples {
            let series = &mut nodes.entry(name.clone()).or_default()[span as usize];
            // A clock that was set back must not put the series out of order.
            if series.last().is_none_or(|last| last.at < *at) {
                // Doubling would waste a third of what a large fleet's history takes.
                if series.len() == series.capacity() {
                    series.reserve_exact(16);
                }
                series.push(Sample { at: *at, levels: *levels });
            }
        }
    }

    /// The steps of this span that have been completed since the last call.
    fn completed(&self, span: Span, now: u64) -> Vec<NodeSample<L>> {
        let mut completed = Vec::new();
        for (name, past) in self.0.lock().iter() {
            let samples = pending(past, span, now - now % span.step_ms());
            completed.extend(samples.iter().map(|sample| (name.clone(), sample.at, sample.levels)));
        }
        completed
    }

    fn forget_before(&self, now: u64) {
        self.0.lock().retain(|_, past| {
            for (series, span) in past.iter_mut().zip(Span::ALL) {
                let is_old = |sample: &Sample<L>| sample.at < now.saturating_sub(span.length_ms());
                series.drain(..series.partition_point(is_old));
            }
            past.iter().any(|series| !series.is_empty())
        });
    }

    /// Takes in the present, and returns what each span has gained.
    fn advance(
        &self,
        mut present: Vec<NodeSample<L>>,
        now: u64,
    ) -> [(Span, Vec<NodeSample<L>>); 3] {
        let gained = Span::ALL.map(|span| {
            let is_finest = span == Span::Minutes;
            let gained =
                if is_finest { std::mem::take(&mut present) } else { self.completed(span, now) };
            self.add(span, &gained);
            (span, gained)
        });
        self.forget_before(now);
        gained
    }

    /// Oldest first, up to the present.
    pub fn of(&self, node: &str, span: Span) -> Vec<Sample<L>> {
        let mut past = self.0.lock().get(node).cloned().unwrap_or_default();
        for coarser in Span::ALL.into_iter().take(span as usize + 1) {
            let latest = pending(&past, coarser, u64::MAX);
            past[coarser as usize].extend(latest);
        }
        std::mem::take(&mut past[span as usize])
    }

    /// Those that begin so, each with its latest sample of the finest span.
    pub fn below(&self, prefix: &str) -> Vec<(String, Option<Sample<L>>)> {
        let all = self.0.lock();
        let found = all.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
        found.map(|(name, past)| (name.clone(), past[0].last().copied())).collect()
    }

    async fn replay(&self, store: &Store) {
        for span in Span::ALL {
            if let Err(error) = store.replay_samples(span, |samples| self.add(span, samples)).await
            {
                tracing::warn!("cannot read the nodes' history: {error}");
            }
        }
    }

    async fn record(&self, present: Vec<NodeSample<L>>, now: u64, store: &Store) {
        for (span, gained) in self.advance(present, now) {
            let is_too_much = span == Span::Minutes && gained.len() > MAX_LOGGED_FINELY;
            if !gained.is_empty()
                && !is_too_much
                && let Err(error) = store.log_samples(span, now, &gained).await
            {
                tracing::warn!("cannot store the nodes' history: {error}");
            }
        }
    }
}

impl Registry {
    /// Reservations count at their peak since the last call, as most tests end between two calls.
    fn sample(&self, now: u64) -> Vec<NodeSample> {
        let mut statuses = self.statuses();
        let mut state = self.state.lock();
        for status in &mut statuses {
            if let Some(node) = state.nodes.get_mut(&status.name) {
                status.reserved = std::mem::replace(&mut node.peak_reserved, node.reserved.clone());
            }
        }
        drop(state);
        let online = statuses.into_iter().filter(|status| status.online);
        online.map(|status| (status.name.clone(), now, Sample::of(&status, now).levels)).collect()
    }

    pub async fn keep_history(self: Arc<Self>, store: Arc<Store>) {
        self.history.replay(&store).await;
        self.footprints.replay(&store).await;
        let mut ticks = tokio::time::interval(Duration::from_millis(Span::Minutes.step_ms()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let now = now_ms();
            self.history.record(self.sample(now), now, &store).await;
            let footprints = std::mem::take(&mut self.state.lock().footprints);
            self.footprints.record(footprints, now, &store).await;
        }
    }

    pub fn history_of(&self, node: &str, span: Span) -> Vec<Sample> {
        self.history.of(node, span)
    }

    pub fn has_history(&self, node: &str) -> bool {
        self.history.0.lock().contains_key(node)
    }

    /// Those that have a history but have not connected to this process. They count as lost.
    pub fn absent_nodes(&self, connected: &[NodeStatus]) -> Vec<NodeStatus> {
        let is_absent =
            |name: &&String| connected.binary_search_by(|node| node.name.cmp(name)).is_err();
        let lost = |name| NodeStatus { name, state: NodeState::Lost, ..NodeStatus::default() };
        self.history.0.lock().keys().filter(is_absent).cloned().map(lost).collect()
    }

    pub fn known_nodes(&self) -> Vec<NodeStatus> {
        let mut nodes = self.statuses();
        nodes.extend(self.absent_nodes(&nodes));
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    pub fn known_node(&self, name: &str) -> Result<NodeStatus, Error> {
        let nodes = self.known_nodes();
        nodes.iter().find(|node| node.name == name).cloned().ok_or_else(|| {
            let remedy = suggest(name, nodes.iter().map(|node| node.name.as_str()));
            Error::NotFound(format!("no node is named `{name}`; {remedy}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_thinned_and_bounded_and_keeps_a_short_reservation() {
        const HOUR: u64 = 3_600_000;
        let (history, restarted) = (<History>::default(), <History>::default());
        for now in (HOUR..8 * HOUR).step_by(2000) {
            let level = [(now / 2000 % 2 * 1000) as u16, u16::from(now == 90 * 60_000) * 70, 0];
            let present = vec![("n".into(), now, [Some(level.into()), None, None, None])];
            for (span, gained) in history.advance(present, now) {
                restarted.add(span, &gained);
            }
        }
        assert_eq!(Span::ALL.map(|span| history.of("n", span).len()), [151, 181, 7]);
        let hours = history.of("n", Span::Days);
        assert_eq!(hours[0].levels[0], Some([500, 70, 0].into()));
        assert_eq!(hours[1].levels[0], Some([500, 0, 0].into()));
        assert_eq!(restarted.of("n", Span::Days), hours);
        history.advance(Vec::new(), 9 * 24 * HOUR);
        assert!(history.0.lock().is_empty());
    }
}
