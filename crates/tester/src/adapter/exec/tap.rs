//! Reads the Test Anything Protocol. Indented lines are subtests, which their own point sums up.

use std::collections::BTreeSet;

use insitu_model::{Case, Mismatch, Verdict};

/// The test points, and what is wrong with the stream as a whole.
pub fn parse(output: &str) -> (Vec<Case>, Option<Mismatch>) {
    let mut cases: Vec<Case> = Vec::new();
    let (mut planned, mut numbers, mut repeated) = (None, BTreeSet::new(), None);
    let fault = |expected: String, actual: String| {
        Some(Mismatch { subject: "TAP".into(), expected, actual })
    };
    for line in output.lines() {
        if let Some((number, case)) = point(line, cases.len() + 1) {
            if !numbers.insert(number) {
                repeated =
                    repeated.or(fault("each test number once".into(), format!("{number} again")));
            }
            cases.push(case);
        } else if let Some(plan) = line.strip_prefix("1..") {
            let count = plan.split(['#', ' ']).next().and_then(|count| count.parse::<usize>().ok());
            if planned.is_some() && count.is_some() {
                repeated = repeated.or(fault("one plan".into(), format!("a second, {line}")));
            }
            planned = count.or(planned);
        } else if line.trim_start().to_lowercase().starts_with("bail out!") {
            return (cases, fault("all test points".into(), line.trim().into()));
        } else if let Some(failed) = cases.last_mut().filter(|case| case.verdict == Verdict::Fail)
            && let Some(note) = line.strip_prefix('#').or(line.strip_prefix("  ")).map(str::trim)
            && !matches!(note, "" | "---" | "...")
        {
            let reason = failed.reason.get_or_insert_default();
            reason.extend([if reason.is_empty() { "" } else { "\n" }, note]);
        }
    }
    let fault = match planned {
        Some(planned) if planned != cases.len() => {
            fault(format!("{planned} test points"), cases.len().to_string())
        }
        Some(planned) => (numbers.iter().find(|number| !(1..=planned).contains(*number)))
            .and_then(|stray| fault(format!("test numbers up to {planned}"), stray.to_string())),
        None if !cases.is_empty() => {
            fault("a plan, such as 1..3".into(), "none, as if the suite broke off".into())
        }
        None => None,
    };
    (cases, repeated.or(fault))
}

/// With its number, which is its position unless it states one.
fn point(line: &str, position: usize) -> Option<(usize, Case)> {
    let (is_ok, rest) = line.strip_prefix("not ").map_or((true, line), |rest| (false, rest));
    let rest =
        rest.strip_prefix("ok").filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t']))?;
    let numbered = rest.trim_start();
    let rest = numbered.trim_start_matches(|c: char| c.is_ascii_digit());
    let number =
        numbered.strip_suffix(rest).and_then(|digits| digits.parse().ok()).unwrap_or(position);
    let directive = rest.match_indices('#').find_map(|(at, _)| {
        let (name, comment) = rest.split_at(at);
        let comment = comment.trim_start_matches('#').trim();
        let word = comment.get(..4)?.to_lowercase();
        (name.ends_with([' ', '\t']) || name.is_empty()).then_some(())?;
        matches!(word.as_str(), "skip" | "todo").then_some((name, comment))
    });
    let name = directive.map_or(rest, |(name, _)| name).trim().trim_start_matches("- ");
    let verdict = match (directive, is_ok) {
        (Some(_), _) => Verdict::None,
        (None, true) => Verdict::Pass,
        (None, false) => Verdict::Fail,
    };
    let case = Case {
        name: if matches!(name, "" | "-") {
            format!("test {number}")
        } else {
            name.replace("\\#", "#")
        },
        verdict,
        reason: directive.map(|(_, comment)| comment.into()),
        duration_ms: 0.0,
    };
    Some((number, case))
}
