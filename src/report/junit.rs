//! JUnit XML. It knows no `inconc`, and CI systems read "skipped" as harmless, so that is an error here.

use std::{path::PathBuf, time::Duration};

use insitu_model::{Run, Verdict};
use quick_junit::{
    NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestRerun, TestSuite,
};

use super::file::OutputFile;
use super::{plain, run::details};
use crate::{
    exit::{Exit, Failure},
    process::Finished,
};

pub fn write(file: OutputFile, run: &Run) -> Result<(), Failure> {
    file.write(&render(run).map_err(Failure::error)?)
}

/// Lets `command` write the report. If it fails before it does, the report says why, as CI systems
/// take an empty file for a broken report, or for none.
pub async fn reporting(
    path: Option<PathBuf>,
    command: impl AsyncFnOnce(&mut Option<OutputFile>) -> Finished,
) -> Finished {
    let mut file = path.as_deref().map(OutputFile::create).transpose()?;
    let finished = command(&mut file).await;
    if let (Some(file), Err(failure)) = (file, &finished) {
        let verdict =
            if failure.exit == Exit::Inconclusive { Verdict::Inconc } else { Verdict::Error };
        let (system, reason) = ("insitu".into(), Some(failure.message.clone()));
        // The command's own failure matters more than one here.
        let _ = write(file, &Run { system, verdict: Some(verdict), reason, ..Run::default() });
    }
    finished
}

fn render(run: &Run) -> Result<String, SerializeError> {
    let mut suite = TestSuite::new(&run.system);
    let observations = run.observations.iter().map(|it| (it, it.outcome.verdict == Verdict::None));
    for (test, is_skipped) in run.tests.iter().map(|it| (it, false)).chain(observations) {
        let mut whole = case(
            &test.label(),
            test.outcome.verdict,
            test.outcome.reason.as_deref(),
            test.duration_ms,
        );
        // An observation that showed nothing leaves the run's verdict to the rest.
        if is_skipped {
            whole.status = TestCaseStatus::skipped();
            whole.status.set_message(plain(test.outcome.reason.as_deref().unwrap_or_default()));
        }
        whole.set_classname(format!("{}.{}", run.system, test.covers.join(".")));
        whole.status.set_description(details(test));
        for (component, subject) in test.subjects() {
            whole.add_property((format!("evidence.{component}"), subject.to_string()));
            if test.is_unseen_at(component) {
                whole.add_property((format!("seen.{component}"), "false".to_owned()));
            }
        }
        if test.outcome.flaky {
            let mut first_try = TestRerun::new(NonSuccessKind::Failure);
            let reason = test.outcome.reason.as_deref().unwrap_or_default();
            first_try.set_type(Verdict::Fail.name()).set_message(plain(reason));
            whole.status.add_rerun(first_try);
        }
        suite.add_test_case(whole);
        for part in &test.outcome.cases {
            let mut within =
                case(&part.name, part.verdict, part.reason.as_deref(), part.duration_ms);
            if part.verdict == Verdict::None {
                within.status = TestCaseStatus::skipped();
            }
            within.set_classname(format!("{}.{}", run.system, test.label()));
            suite.add_test_case(within);
        }
    }
    // A run can fall short while each of its tests passes, and the report must not look clean then.
    if run.verdict != Some(Verdict::Pass)
        && run.results().all(|test| test.outcome.verdict == Verdict::Pass)
    {
        suite.add_test_case(case(
            "the run",
            run.verdict.unwrap_or_default(),
            run.reason.as_deref(),
            0.0,
        ));
    }
    suite.set_time(time(run.duration_ms));
    let mut report = Report::new(format!("insitu run {}", run.id));
    report.set_time(time(run.duration_ms)).add_test_suite(suite);
    report.to_string()
}

fn time(millis: f64) -> Duration {
    Duration::try_from_secs_f64(millis / 1000.0).unwrap_or_default()
}

fn case(name: &str, verdict: Verdict, reason: Option<&str>, millis: f64) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_type(verdict.name()).set_message(plain(reason.unwrap_or_default()));
    let mut case = TestCase::new(plain(name), status);
    case.set_time(time(millis));
    case
}
