//! One component's CPU and memory over time, on its node's page.

use insitu_model::{CPU, ComponentPast, Footprint, MEMORY, show_amount};

use crate::{
    Level, RunSummary, Sample,
    chart::{Chart, Window},
    links,
    nodes::RunMark,
    parts::TimelineBar,
};

/// The least top of each scale, so that an idle component looks idle.
const RESOURCES: [(&str, u64); 2] = [(CPU, 100), (MEMORY, 16 << 20)];

pub(crate) struct Footprints {
    pub name: String,
    pub href: String,
    pub plots: Vec<Plot>,
    pub changes: Vec<RunMark>,
}

pub(crate) struct Plot {
    pub resource: &'static str,
    pub latest: String,
    pub top: String,
    pub chart: Chart,
}

impl Footprints {
    /// `runs` are those in which it changed or was a suspect.
    pub fn new(past: &ComponentPast, runs: &[RunSummary], window: Window) -> Self {
        let plot = |(resource, least): (&'static str, u64)| {
            let amount = |it: &Sample<Footprint>| {
                if resource == CPU { it.levels.cpu } else { it.levels.memory }
            };
            let top = past.samples.iter().map(amount).fold(least, u64::max);
            let samples = Vec::from_iter(past.samples.iter().map(|it| {
                let share = (amount(it) as f64 / top as f64 * f64::from(Level::WHOLE)) as u16;
                Sample { at: it.at, levels: [Some([share, 0, 0].into()), None, None, None] }
            }));
            let recent = past.samples.last().filter(|it| it.at + 3 * window.step_ms >= window.now);
            Plot {
                resource,
                latest: recent
                    .map_or("not seen now".into(), |it| show_amount(resource, amount(it))),
                top: show_amount(resource, top),
                chart: Chart::new(&samples, 0, window),
            }
        };
        let names = |list: &str| list.split([',', ' ']).any(|name| name == past.name);
        let changed = runs.iter().filter(|run| names(&run.changed) || !names(&run.suspects));
        let changes =
            changed.filter(|run| window.position(run.started_at) > 0.0).map(|run| RunMark {
                href: links::run(run.id),
                title: format!("{} changed, and run {} began", past.name, run.id),
                stretch: TimelineBar::new("inconc", window.position(run.started_at), 0.0, 1.0),
            });
        Self {
            name: past.name.clone(),
            href: links::component(&past.system, &past.name),
            plots: RESOURCES.map(plot).into(),
            changes: changes.collect(),
        }
    }
}
