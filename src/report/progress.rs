//! Live progress on standard error, when that is a terminal.

use std::{io::Write, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use insitu_model::{Run, RunEvent, TestResult, Verdict};

use super::{coloured, plain};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            let style = ProgressStyle::with_template(
                "{spinner} {prefix} [{bar:20}] {pos}/{len} {elapsed}  {wide_msg}",
            );
            bar.set_style(
                style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "),
            );
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    pub fn note(&self, text: &str) {
        self.0.suspend(|| drop(writeln!(std::io::stderr(), "{}", plain(text))));
    }

    /// `run` already reflects the event.
    pub fn show(&self, run: &Run, event: &RunEvent) {
        let bar = &self.0;
        if run.awaits_review() {
            self.note(super::run::review(run).trim_end());
        }
        if let RunEvent::Alert { text } = event {
            self.note(&format!("alert: {text}"));
        }
        if bar.is_hidden() {
            return;
        }
        let label = |test: &usize| run.tests.get(*test).map(TestResult::label).unwrap_or_default();
        match event {
            RunEvent::Began(_) => {
                bar.set_prefix(format!("run {}", run.id));
                bar.set_length(run.tests.len() as u64);
                bar.set_position(run.tests.iter().filter(|test| test.has_ended()).count() as u64);
                if run.observations.iter().any(|it| it.started_ms.is_some()) {
                    bar.set_message("watching business traffic");
                }
            }
            RunEvent::TestStarted { test, .. } => bar.set_message(label(test)),
            RunEvent::Progress { test, doing } => {
                bar.set_message(plain(&format!("{}: {doing}", label(test))).replace('\n', " "))
            }
            RunEvent::TestEnded { result, .. } => {
                bar.inc(1);
                if result.outcome.verdict != Verdict::Pass {
                    bar.println(format!(
                        "{} {}",
                        coloured(result.outcome.verdict).for_stderr(),
                        result.label()
                    ));
                }
            }
            RunEvent::Alert { .. } | RunEvent::Observed { .. } => {}
            RunEvent::Ended { .. } => bar.finish_and_clear(),
        }
    }
}
