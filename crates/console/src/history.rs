//! Lists of the past: runs, triggers and flaky tests.

use askama::{Template, filters::HtmlSafe};
use insitu_model::{Fate, RunFilter, TriggerRecord};

use crate::{
    Flaky, Page, RunSummary, links,
    parts::{Badge, Pager, Time},
    words::{self, plain, some_of},
};

pub const PER_PAGE: u32 = 50;
struct RunRow {
    run: RunSummary,
    href: String,
    badge: Badge,
    started: Time,
    took: String,
}

#[derive(Template)]
#[template(path = "run_table.html")]
pub(crate) struct RunTable {
    rows: Vec<RunRow>,
}

impl HtmlSafe for RunTable {}

impl RunTable {
    pub fn new<'a>(runs: impl Iterator<Item = &'a RunSummary>, now: u64) -> Self {
        let row = |run: &RunSummary| RunRow {
            href: if run.awaits_review { links::plan(run.id) } else { links::run(run.id) },
            badge: Badge::of_run(run.verdict, run.awaits_review),
            started: Time::new(run.started_at, Some(now)),
            took: run.verdict.map(|_| words::duration(run.duration_ms)).unwrap_or_default(),
            run: run.clone(),
        };
        Self { rows: runs.map(row).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

#[derive(Template)]
#[template(path = "runs.html")]
struct Runs<'a> {
    filter: &'a RunFilter,
    is_filtered: bool,
    /// Each with whether it is the chosen one.
    systems: Vec<(&'a str, bool)>,
    verdicts: Vec<(&'a str, bool)>,
    table: RunTable,
    newest: Option<String>,
    older: Option<String>,
}

/// One more run than [`PER_PAGE`] shows that there are older ones.
pub fn runs(runs: &[RunSummary], filter: &RunFilter, systems: &[String], now: u64) -> Page {
    let fields = [
        ("system", filter.system.as_str()),
        ("verdict", &filter.verdict),
        ("name", &filter.name),
        ("node", &filter.node),
    ];
    let address = links::to("runs", fields);
    let shown = runs.iter().take(PER_PAGE as usize);
    let last = shown.clone().next_back().filter(|_| runs.len() > PER_PAGE as usize);
    let body = Runs {
        filter,
        is_filtered: fields.iter().any(|(_, value)| !value.is_empty()) || filter.before.is_some(),
        systems: systems.iter().map(|name| (name.as_str(), *name == filter.system)).collect(),
        verdicts: RunFilter::VERDICTS.map(|name| (name, name == filter.verdict)).into(),
        table: RunTable::new(shown, now),
        older: last.map(|run| links::with(&address, "before", &run.id.to_string())),
        newest: filter.before.map(|_| address),
    };
    Page::new("Runs", "runs", body)
}

struct TriggerRow<'a> {
    trigger: &'a TriggerRecord,
    badge: Badge,
    at: Time,
    by: String,
    changes: String,
    note: String,
}

#[derive(Template)]
#[template(path = "triggers.html")]
struct Triggers<'a> {
    rows: Vec<TriggerRow<'a>>,
    pager: Pager,
}

pub fn triggers(triggers: &[TriggerRecord], page: usize, now: u64) -> Page {
    let pager = Pager::new(&links::to("triggers", []), page, PER_PAGE as usize, triggers.len());
    let rows = pager.pick(triggers).map(|trigger| TriggerRow {
        trigger,
        badge: match trigger.fate {
            Fate::Waiting => Badge::WAITING,
            Fate::Merged => Badge::new("none", '→', "went into"),
            Fate::NoDifference => Badge::new("none", '=', "no difference"),
            Fate::Unmatched => Badge::warning("matched no component"),
            Fate::Failed => Badge::new("error", '!', "made no run"),
        },
        at: Time::new(trigger.at, Some(now)),
        by: plain(trigger.by.as_deref().unwrap_or_default()),
        changes: plain(&some_of(trigger.changes.iter().map(ToString::to_string), 3)),
        note: plain(trigger.note.as_deref().unwrap_or_default()),
    });
    let rows = rows.collect();
    Page::new("Triggers", "triggers", Triggers { rows, pager })
}

struct FlakyRow<'a> {
    flaky: &'a Flaky,
    href: String,
    recent: Vec<Badge>,
}

#[derive(Template)]
#[template(path = "flaky.html")]
struct FlakyTests<'a> {
    rows: Vec<FlakyRow<'a>>,
    pager: Pager,
}

pub fn flaky(tests: &[Flaky], page: usize) -> Page {
    let pager = Pager::new(&links::to("flaky", []), page, PER_PAGE as usize, tests.len());
    let rows = pager.pick(tests).map(|flaky| FlakyRow {
        flaky,
        href: links::to("runs", [("system", &*flaky.system), ("name", &*flaky.test)]),
        recent: flaky.recent.iter().copied().map(Badge::of).collect(),
    });
    let rows = rows.collect();
    Page::new("Flaky tests", "flaky", FlakyTests { rows, pager })
}
