//! Applies a run's monitors. They share one tap at each gate.

use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, select_all};
use indexmap::IndexMap;
use insitu_model::{Monitor, Outcome, PlannedObservation};
use insitu_observe::{Events, MonitorLog, MonitorTerms};
use insitu_proto::v1::{tap_order::Digest, tap_report::Report};
use tokio::time::Instant;

use super::Observer;
use crate::{
    Error,
    registry::{TapError, Taps},
};

/// Beside the time that the taps took to open, by which their clocks may differ.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

/// The taps of one component.
struct Source {
    taps: Taps,
    /// The positions of the monitors that its agents know.
    monitors: Vec<usize>,
    /// By tap: how long it had been open when the rules began to apply, and up to when it has reported.
    clocks: Vec<(u64, u64)>,
    has_ended: bool,
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

struct Watch<'a> {
    sources: IndexMap<&'a str, Result<Source, TapError>>,
    monitors: &'a [&'a Monitor],
    logs: Vec<MonitorLog<'a>>,
}

impl Observer<'_> {
    pub(super) async fn monitor(
        &self,
        planned: &[(usize, &PlannedObservation)],
    ) -> Result<(), Error> {
        let system = &self.context.submission.system;
        let monitors = planned.iter().map(|(_, it)| {
            system.monitors.get(&it.name).ok_or_else(|| self.context.misfit(&it.name))
        });
        let monitors = monitors.collect::<Result<Vec<_>, _>>()?;
        let opening = Instant::now();
        let mut sources = self.open_sources(&monitors).await?;
        let (began, began_at) = (Instant::now(), SystemTime::now());
        for source in sources.values_mut().flatten() {
            source.clocks.extend(source.taps.opened.iter().map(|(_, at)| (micros(began - *at), 0)));
        }
        let mut watch = Watch { sources, monitors: &monitors, logs: Vec::new() };
        for (monitor, (_, planned)) in monitors.iter().zip(planned) {
            let has_one_clock =
                watch.sources_of(monitor).flatten().flat_map(|it| &it.clocks).count() == 1;
            let slack = if has_one_clock { Duration::ZERO } else { began - opening + CLOCK_SLACK };
            watch.logs.push(MonitorLog::new(monitor, micros(*planned.duration), micros(slack)));
        }
        while !watch.is_settled() && watch.receive().await? {}
        watch.logs.iter_mut().for_each(MonitorLog::stop_waiting);
        watch.sources.values().flatten().for_each(|source| source.taps.finish());
        while watch.receive().await? {}

        let show_time =
            |at| humantime::format_rfc3339_millis(began_at + Duration::from_micros(at)).to_string();
        for ((log, monitor), planned) in
            std::mem::take(&mut watch.logs).into_iter().zip(&monitors).zip(planned)
        {
            if let Some(error) = watch.sources_of(monitor).find_map(|source| source.as_ref().err())
            {
                self.end(*planned, Outcome::default(), None, Some(error));
                continue;
            }
            let taps = || watch.sources_of(monitor).flatten().map(|source| &source.taps);
            let gap = taps().find_map(|taps| taps.gap.as_ref());
            let outcome = log.judge(watch.until(monitor), gap.is_none(), show_time);
            self.end(*planned, outcome, taps().find_map(Taps::first_node), gap);
        }
        Ok(())
    }

    async fn open_sources<'a>(
        &self,
        monitors: &[&'a Monitor],
    ) -> Result<IndexMap<&'a str, Result<Source, TapError>>, Error> {
        let mut wanted = IndexMap::<&str, Vec<usize>>::new();
        for (position, monitor) in monitors.iter().enumerate() {
            monitor
                .components()
                .into_iter()
                .for_each(|name| wanted.entry(name).or_default().push(position));
        }
        let (salt, mut openings) = (insitu_state::random_token()?, Vec::new());
        for (name, positions) in wanted {
            let terms = MonitorTerms {
                component: name.into(),
                base_path: self.base_path(name),
                monitors: positions.iter().map(|&position| monitors[position].clone()).collect(),
                salt: salt.clone(),
            };
            let digest = Digest::MonitorJson(serde_json::to_vec(&terms)?);
            openings.push(async move {
                let source = |taps| Source {
                    taps,
                    monitors: positions,
                    clocks: Vec::new(),
                    has_ended: false,
                };
                (name, self.tap(name, digest).await.map(source))
            });
        }
        Ok(join_all(openings).await.into_iter().collect())
    }
}

impl Watch<'_> {
    fn sources_of(&self, monitor: &Monitor) -> impl Iterator<Item = &Result<Source, TapError>> {
        let positions: Vec<_> = monitor
            .components()
            .iter()
            .filter_map(|name| self.sources.get_index_of(*name))
            .collect();
        positions.into_iter().map(|position| &self.sources[position])
    }

    /// The time up to which all of a monitor's taps have reported.
    fn until(&self, monitor: &Monitor) -> u64 {
        let clocks = self.sources_of(monitor).flatten().flat_map(|source| &source.clocks);
        clocks.map(|(lead, until)| until.saturating_sub(*lead)).min().unwrap_or_default()
    }

    /// A monitor that lacks a gate can no longer pass, so nothing waits for it.
    fn is_settled(&mut self) -> bool {
        self.monitors.iter().enumerate().all(|(position, monitor)| {
            let lacks_a_gate =
                |it: &Result<Source, _>| it.as_ref().map_or(true, |it| it.taps.gap.is_some());
            let until = self.until(monitor);
            let is_hopeless = self.sources_of(monitor).any(lacks_a_gate);
            is_hopeless || self.logs[position].is_settled(until)
        })
    }

    /// Returns whether any tap was still open.
    async fn receive(&mut self) -> Result<bool, Error> {
        let open = self.sources.values_mut().flatten().filter(|source| !source.has_ended);
        let nexts: Vec<_> =
            open.map(|source| Box::pin(async { (source.taps.next().await, source) })).collect();
        if nexts.is_empty() {
            return Ok(false);
        }
        let ((report, source), ..) = select_all(nexts).await;
        source.has_ended = report.is_none();
        if let Some((tap, Report::DigestJson(json))) = report {
            let Events { events, until_micros } = serde_json::from_slice(&json)?;
            source.clocks[tap].1 = until_micros;
            for (monitor, event) in events {
                if let Some(&position) = source.monitors.get(monitor) {
                    self.logs[position].add(event, source.clocks[tap].0);
                }
            }
        }
        Ok(true)
    }
}
