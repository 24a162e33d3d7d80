//! Reads the test cases' verdicts from the log of Titan's main test component.

use std::path::Path;

use insitu_model::{Case, Verdict};

use crate::error::StepError;

/// `asked_for` is what the step named under `execute`.
pub async fn read(log: &Path, asked_for: &[String]) -> Result<Vec<Case>, StepError> {
    let log = tokio::fs::read(log)
        .await
        .map_err(|error| StepError::error(format!("Titan left no log: {error}")))?;
    let cases = parse(&String::from_utf8_lossy(&log));
    let names = asked_for
        .iter()
        .filter_map(|name| Some(name.split_once('.')?.1))
        .filter(|&name| name != "control");
    match names.into_iter().find(|name| !cases.iter().any(|case| case.name == *name)) {
        Some(name) => Err(StepError::error(format!("the test case {name} did not run"))),
        None if cases.is_empty() => Err(StepError::inconc("the suite ran no test case")),
        None => Ok(cases),
    }
}

/// A reason may quote the system under test, line breaks and all. It comes after its own verdict, so
/// it could at most add a case, and never hide one.
fn parse(log: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut began = None;
    for line in log.lines() {
        let Some((Ok(seconds), event)) =
            line.split_once(' ').map(|(time, event)| (time.parse::<f64>(), event))
        else {
            continue;
        };
        let Some((name, event)) =
            event.strip_prefix("Test case ").and_then(|event| event.split_once(' '))
        else {
            continue;
        };
        if event == "started." {
            began = Some(seconds);
            let reason = Some("it never finished".into());
            cases.push(Case {
                name: name.into(),
                verdict: Verdict::Error,
                reason,
                duration_ms: 0.0,
            });
        } else if let Some(ending) = event.strip_prefix("finished. Verdict: ")
            && let Some((case, began)) = cases.last_mut().zip(began.take())
        {
            let (verdict, reason) = ending.split_once(" reason: ").unwrap_or((ending, ""));
            case.duration_ms = (seconds - began) * 1000.0;
            case.reason = (!reason.is_empty()).then(|| reason.into());
            case.verdict = match verdict {
                "pass" => Verdict::Pass,
                "fail" => Verdict::Fail,
                "inconc" => Verdict::Inconc,
                "none" => {
                    case.reason = Some("it set no verdict".into());
                    Verdict::Inconc
                }
                _ => Verdict::Error,
            };
        }
    }
    cases
}
