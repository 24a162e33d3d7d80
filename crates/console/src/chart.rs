//! One resource over time: business from the bottom, tests on top of it, `keep_free` from the top.

use std::fmt::Write;

use askama::{Template, filters::HtmlSafe};

use crate::{Level, Sample};

const WIDTH: u64 = 1000;
const HEIGHT: u32 = 200;
/// A test's few mebibytes would be too thin to see.
const MIN_THICKNESS: u32 = 6;

/// The time that a chart shows.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub now: u64,
    pub length_ms: u64,
    pub step_ms: u64,
}

impl Window {
    /// From 0 to 1.
    pub fn position(self, at: u64) -> f64 {
        1.0 - self.now.saturating_sub(at).min(self.length_ms) as f64 / self.length_ms as f64
    }
}

#[derive(Template, Default)]
#[template(path = "chart.html")]
pub(crate) struct Chart {
    business: String,
    reserved: String,
    keep_free: String,
}

impl HtmlSafe for Chart {}

impl Chart {
    /// `resource` is a position in [`crate::MEASURED`].
    pub fn new(samples: &[Sample], resource: usize, window: Window) -> Self {
        let points: Vec<(u64, Level)> = (samples.iter())
            .filter_map(|sample| Some((sample.at, (*sample.levels.get(resource)?)?)))
            .collect();
        let height = |share: u16| u32::from(share) * HEIGHT / u32::from(Level::WHOLE);
        let x = |at: u64| (window.position(at) * WIDTH as f64) as u64;
        let mut chart = Self::default();
        // Where the node was away, nothing is drawn.
        for stretch in points.chunk_by(|a, b| b.0.saturating_sub(a.0) <= 3 * window.step_ms) {
            let mut left =
                stretch.first().map_or(0, |(at, _)| x(at.saturating_sub(window.step_ms)));
            let _ = write!(chart.business, "M{left} {HEIGHT}");
            let _ = write!(chart.keep_free, "M{left} 0");
            for &(at, level) in stretch {
                let (right, top) = (x(at), HEIGHT.saturating_sub(height(level.business)));
                let _ = write!(chart.business, "V{top}H{right}");
                let _ = write!(chart.keep_free, "V{}H{right}", height(level.keep_free));
                if level.reserved > 0 {
                    let tall = height(level.reserved).max(MIN_THICKNESS);
                    let top = top.saturating_sub(tall);
                    let _ = write!(chart.reserved, "M{left} {top}H{right}v{tall}H{left}Z");
                }
                left = right;
            }
            let _ = write!(chart.business, "V{HEIGHT}Z");
            chart.keep_free += "V0Z";
        }
        if points.iter().all(|(_, level)| level.keep_free == 0) {
            chart.keep_free.clear();
        }
        chart
    }
}
