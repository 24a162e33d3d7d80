//! Small pieces that several pages show. Each has a sign or a word beside its colour.

use std::time::{Duration, SystemTime};

use askama::{Template, filters::HtmlSafe};
use insitu_model::{NodeState, PathEvidence, Verdict};

use crate::{Usage, links};

#[derive(Template, Clone, Copy)]
#[template(
    ext = "html",
    source = r#"<span class="badge {{ tone }}"><i aria-hidden="true">{{ sign }}</i>{{ text }}</span>"#
)]
pub(crate) struct Badge {
    pub tone: &'static str,
    pub sign: char,
    pub text: &'static str,
}

impl Badge {
    pub const RUNNING: Self = Self::new("busy", '▸', "running");
    pub const WAITING: Self = Self::new("none", '○', "waiting");
    pub const IN_REVIEW: Self = Self::new("busy", '◆', "needs review");
    pub const UNTESTED: Self = Self::new("none", '∅', "untested");
    pub const NOT_RUN: Self = Self::new("none", '○', "not run yet");

    pub const fn new(tone: &'static str, sign: char, text: &'static str) -> Self {
        Self { tone, sign, text }
    }

    pub const fn warning(text: &'static str) -> Self {
        Self::new("inconc", '▲', text)
    }

    pub fn of(verdict: Verdict) -> Self {
        let sign = match verdict {
            Verdict::None => '–',
            Verdict::Pass => '✓',
            Verdict::Inconc => '?',
            Verdict::Fail => '✕',
            Verdict::Error => '!',
        };
        Self::new(verdict.name(), sign, verdict.name())
    }

    pub fn of_run(verdict: Option<Verdict>, awaits_review: bool) -> Self {
        verdict.map_or(if awaits_review { Self::IN_REVIEW } else { Self::RUNNING }, Self::of)
    }

    pub fn of_change(has_changed: bool, is_affected: bool) -> Self {
        match (has_changed, is_affected) {
            (true, _) => Self::new("busy", 'Δ', "changed"),
            (false, true) => Self::new("none", '←', "affected"),
            (false, false) => Self::new("none", '·', "not affected"),
        }
    }

    pub fn of_evidence(evidence: PathEvidence) -> Self {
        match evidence {
            PathEvidence::Witnessed => Self::new("pass", '✓', "witnessed"),
            PathEvidence::Ambiguous => Self::new("inconc", '?', "caller unknown"),
            PathEvidence::Unseen => Self::new("inconc", '✕', "not seen"),
            PathEvidence::Unwatched => Self::new("none", '∅', "no gate or copy"),
        }
    }

    pub fn of_node(state: NodeState) -> Self {
        match state {
            NodeState::Online => Self::new("pass", '●', state.name()),
            NodeState::Stale => Self::new("inconc", '◐', state.name()),
            NodeState::Lost => Self::new("fail", '○', state.name()),
        }
    }
}

/// One resource of one node, now. The widths are percentages.
#[derive(Template)]
#[template(path = "bar.html")]
pub(crate) struct Bar {
    business: u16,
    reserved: u16,
    keep_free: u16,
    pub brief: String,
    pub in_full: String,
}

impl Bar {
    pub fn new(usage: Usage) -> Self {
        let [business, reserved, keep_free] = usage.shares(100);
        Self { business, reserved, keep_free, brief: usage.brief(), in_full: usage.in_full() }
    }
}

/// A bar on a timeline. The numbers are percentages.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<svg class="track" aria-hidden="true"><rect class="{{ tone }}" x="{{ start }}%" width="{{ length }}%" height="100%" rx="2"/></svg>"#
)]
pub(crate) struct TimelineBar {
    pub tone: &'static str,
    pub start: f64,
    pub length: f64,
}

impl TimelineBar {
    pub fn new(tone: &'static str, start: f64, length: f64, whole: f64) -> Self {
        let percent = |part: f64| (part / whole.max(f64::EPSILON) * 1000.0).round() / 10.0;
        let length = percent(length).clamp(0.8, 100.0);
        Self { tone, start: percent(start).max(0.0).min(100.0 - length), length }
    }
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ utc }}" title="{{ utc }}">{{ text }}</time>"#
)]
pub(crate) struct Time {
    utc: String,
    text: String,
}

impl Time {
    /// Without `now` it shows the date, as a page that is kept must.
    pub fn new(at: u64, now: Option<u64>) -> Self {
        const YEAR_9999_MS: u64 = 253_370_764_800_000;
        let moment = SystemTime::UNIX_EPOCH + Duration::from_millis(at.min(YEAR_9999_MS));
        let utc = humantime::format_rfc3339_seconds(moment).to_string();
        let text = match now.map(|now| now.saturating_sub(at) / 1000) {
            None => utc.clone(),
            Some(..10) => "just now".into(),
            Some(seconds @ ..60) => format!("{seconds} s ago"),
            Some(seconds @ ..3600) => format!("{} min ago", seconds / 60),
            Some(seconds @ ..172_800) => format!("{} h ago", seconds / 3600),
            Some(seconds) => format!("{} days ago", seconds / 86_400),
        };
        Self { utc, text }
    }
}

pub(crate) struct NavLink {
    pub text: String,
    pub href: String,
    pub current: bool,
}

#[derive(Template)]
#[template(path = "pager.html")]
pub(crate) struct Pager {
    skipped: usize,
    shown: usize,
    total: usize,
    previous: Option<String>,
    next: Option<String>,
}

impl Pager {
    /// Pages count from 1. One past the end gives the last.
    pub fn new(address: &str, page: usize, size: usize, total: usize) -> Self {
        let pages = total.div_ceil(size.max(1)).max(1);
        let page = page.clamp(1, pages);
        let skipped = (page - 1) * size;
        let link = |page: usize| links::with(address, "page", &page.to_string());
        Self {
            skipped,
            shown: size.min(total - skipped),
            total,
            previous: (page > 1).then(|| link(page - 1)),
            next: (page < pages).then(|| link(page + 1)),
        }
    }

    pub fn pick<T>(&self, all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        all.into_iter().skip(self.skipped).take(self.shown)
    }
}

pub(crate) fn matches(name: &str, search: &str) -> bool {
    search.is_empty() || name.to_lowercase().contains(&search.trim().to_lowercase())
}

impl HtmlSafe for Badge {}
impl HtmlSafe for Bar {}
impl HtmlSafe for TimelineBar {}
impl HtmlSafe for Time {}
impl HtmlSafe for Pager {}
