//! Compares a reply with what its step expects, and takes the captures from it.

mod matcher;

use insitu_model::{
    Mismatch, Verdict,
    step::{Capture, Expect, JsonPath, Matcher, Operand, Selected, Step},
};
use serde_json::Value;

use self::matcher::{Source, Subject, Truth, describe, evaluate};
use crate::{
    error::StepError,
    reply::{Reply, Status, show_time},
    scope::{Scope, as_text},
};

/// Parsed JSON takes up to 50 times the room of its text.
const MAX_JSON_VALUES: usize = 250_000;

#[derive(Default)]
pub struct Findings<'s> {
    pub checks: u64,
    pub mismatches: Vec<Mismatch>,
    /// What the mismatches amount to: `none` if there are none.
    pub verdict: Verdict,
    /// The reply meets `expect`, whatever came of the captures.
    pub is_expected: bool,
    /// The reply is not as expected, and yet does not show that what was sought is absent.
    pub is_failure: bool,
    /// The reply meets all of `expect` but `within`.
    pub is_late: bool,
    pub captured: Vec<(&'s str, Value)>,
}

struct Inspection<'i, 's> {
    reply: &'i Reply,
    scope: &'i Scope<'i>,
    findings: Findings<'s>,
}

pub fn check<'s>(
    step: &'s Step,
    reply: &Reply,
    scope: &Scope<'_>,
) -> Result<Findings<'s>, StepError> {
    let expect = step.expect.as_deref();
    let reads_json = expect.is_some_and(|expect| !expect.json.is_empty())
        || step.capture.values().any(|capture| capture.json.is_some())
        || step.receive.is_some();
    let json =
        if reads_json { parse(whole(&reply.body, reply.body_cut)?)? } else { Ok(Value::Null) };

    let mut inspection = Inspection { reply, scope, findings: Findings::default() };
    inspection.cases();
    inspection.status(expect)?;
    reply.faults.iter().for_each(|fault| inspection.record(fault.clone(), Verdict::Fail));
    if let Some(expect) = expect {
        inspection.content(expect, &json)?;
    }
    inspection.findings.is_expected = inspection.findings.mismatches.is_empty();
    for (name, capture) in step.capture.iter() {
        match inspection.capture(capture, &json)? {
            Ok(value) => {
                // Secrets are masked in a failing reply too, as that reply is shown.
                if capture.secret {
                    scope.context.secrets.hide(&as_text(&value));
                }
                inspection.findings.captured.push((name, value));
            }
            Err((expected, actual)) if inspection.findings.is_expected => {
                inspection.mismatch(format!("capture {name}"), expected, actual);
            }
            Err(_) => {}
        }
    }
    if let (Some(name), Ok(value)) = (&step.receive, json) {
        inspection.findings.captured.push((name, value));
    }
    Ok(inspection.findings)
}

fn whole(bytes: &[u8], cut: bool) -> Result<&[u8], StepError> {
    if cut {
        return Err(StepError::inconc(
            "the program printed more than the limit of 1 MiB, so its output was not judged",
        ));
    }
    Ok(bytes)
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}

/// What came in place of JSON, for a report.
struct NotJson(String);

fn parse(body: &[u8]) -> Result<Result<Value, NotJson>, StepError> {
    let separators = || body.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    if body.len() > MAX_JSON_VALUES && separators() > MAX_JSON_VALUES {
        return Err(StepError::inconc(
            "the JSON has more than the limit of 250,000 commas and brackets, so it was not judged",
        ));
    }
    // RFC 8259 lets a reader ignore a byte-order mark, and clients do.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    Ok(serde_json::from_slice(body).map_err(|error| {
        NotJson(match body {
            [] => "an empty body".into(),
            _ => format!("{} ({error})", text(body)),
        })
    }))
}

fn show(subject: Subject<'_>) -> String {
    match (subject.source, subject.values) {
        (Source::Status(status), _) => status.to_string(),
        (_, []) => "nothing".into(),
        (Source::Place, [value @ Value::Array(items)]) => {
            format!("a list of {}: {value}", items.len())
        }
        (_, [value]) => value.to_string(),
        (_, values) => {
            format!(
                "{} values: {}",
                values.len(),
                serde_json::to_string(values).unwrap_or_default()
            )
        }
    }
}

impl Inspection<'_, '_> {
    fn record(&mut self, mismatch: Mismatch, verdict: Verdict) {
        self.findings.mismatches.push(mismatch);
        self.findings.verdict = self.findings.verdict.max(verdict);
    }

    fn mismatch(
        &mut self,
        subject: String,
        expected: impl Into<String>,
        actual: impl Into<String>,
    ) {
        self.record(
            Mismatch { subject, expected: expected.into(), actual: actual.into() },
            Verdict::Fail,
        );
    }

    fn apply<V: Operand>(
        &mut self,
        name: impl std::fmt::Display,
        matcher: &Matcher<V>,
        values: &[&Value],
        source: Source<'_>,
    ) -> Result<(), StepError> {
        self.findings.checks += 1;
        let subject = Subject { values, source };
        if evaluate(matcher, subject, self.scope)? != Truth::Yes {
            self.mismatch(name.to_string(), describe(matcher, self.scope)?, show(subject));
        }
        Ok(())
    }

    fn cases(&mut self) {
        for case in self.reply.cases.iter().filter(|case| case.verdict != Verdict::None) {
            self.findings.checks += 1;
            if case.verdict != Verdict::Pass {
                let actual = case.reason.clone().unwrap_or_else(|| case.verdict.to_string());
                let mismatch =
                    Mismatch { subject: case.name.clone(), expected: "pass".into(), actual };
                self.record(mismatch, case.verdict);
            }
        }
    }

    fn status(&mut self, expect: Option<&Expect>) -> Result<(), StepError> {
        let status = &self.reply.status;
        let (name, success) = match status {
            Status::Exit(_) => ("exit code", "0"),
            Status::Grpc(..) => ("status", "Ok"),
            Status::Http(_) | Status::Absent => ("status", "2xx"),
        };
        let matcher =
            expect.and_then(|expect| expect.status.as_ref().or(expect.exit_code.as_ref()));
        let sound_so_far = self.findings.mismatches.len();
        match (matcher, status.code()) {
            (Some(matcher), Some(code)) => {
                self.apply(name, matcher, &[&code.into()], Source::Status(status))?;
            }
            // A suite's failed cases explain its exit code.
            (None, Some(_)) if !status.is_success() && sound_so_far == 0 => {
                self.findings.checks += 1;
                self.mismatch(name.into(), success, status.to_string());
            }
            (_, code) => {
                self.findings.checks += u64::from(code.is_some() || self.reply.is_evidence)
            }
        }
        let is_error =
            status.is_error() || (matcher.is_none() && !matches!(status, Status::Exit(_)));
        self.findings.is_failure = is_error && self.findings.mismatches.len() > sound_so_far;
        Ok(())
    }

    fn header(&self, name: &str) -> Vec<Value> {
        self.reply.headers.get_all(name).iter().map(|value| text(value.as_bytes())).collect()
    }

    fn content(&mut self, expect: &Expect, json: &Result<Value, NotJson>) -> Result<(), StepError> {
        let reply = self.reply;
        for (name, matcher) in expect.headers.iter() {
            let values = self.header(name);
            let values: Vec<_> = values.iter().collect();
            self.apply(format_args!("header {name}"), matcher, &values, Source::Header)?;
        }
        for (path, matcher) in expect.json.iter() {
            let json = match json {
                Ok(json) => json,
                Err(NotJson(actual)) => {
                    let is_absent =
                        reply.status.is_not_found() && !self.findings.mismatches.is_empty();
                    self.findings.is_failure |= !is_absent;
                    self.mismatch("body".into(), "JSON", actual);
                    break;
                }
            };
            let name = format_args!("json {}", path.template());
            match self.scope.select(path, json)? {
                Selected::One(value) => {
                    self.apply(name, matcher, value.as_slice(), Source::Place)?
                }
                Selected::Many(values) => self.apply(name, matcher, &values, Source::Query)?,
            }
        }
        let texts = [
            ("body", &expect.body, &reply.body, reply.body_cut),
            ("stdout", &expect.stdout, &reply.body, reply.body_cut),
            ("stderr", &expect.stderr, &reply.stderr, reply.stderr_cut),
        ];
        for (name, matcher, bytes, cut) in texts {
            if let Some(matcher) = matcher {
                self.apply(name, matcher, &[&text(whole(bytes, cut)?)], Source::Place)?;
            }
        }
        if let Some(limit) = expect.within {
            self.findings.checks += 1;
            if reply.elapsed > *limit {
                self.findings.is_late = self.findings.mismatches.is_empty();
                self.findings.is_failure |= self.findings.is_late;
                self.mismatch("time".into(), format!("within {limit}"), show_time(reply.elapsed));
            }
        }
        Ok(())
    }

    /// The inner error is what was expected, and what was there.
    fn capture(
        &self,
        capture: &Capture,
        json: &Result<Value, NotJson>,
    ) -> Result<Result<Value, (String, String)>, StepError> {
        let mut found = match (&capture.header, &capture.json, json) {
            (Some(name), ..) => self.header(name),
            (_, Some(_), Err(NotJson(actual))) => return Ok(Err(("JSON".into(), actual.clone()))),
            (_, Some(path), Ok(json)) => self.selected(path, json)?,
            (None, None, _) => vec![text(whole(&self.reply.body, self.reply.body_cut)?)],
        };
        let shown = |values: &[Value]| {
            show(Subject { values: &values.iter().collect::<Vec<_>>(), source: Source::Query })
        };
        if let Some(pattern) = &capture.regex {
            let regex =
                self.scope.context.regex(pattern.render(|name| self.scope.lookup(name))?)?;
            let part = found.iter().find_map(|value| {
                let text = as_text(value);
                let groups = regex.captures(&text)?;
                groups.get(1).or(groups.get(0)).map(|part| part.as_str().into())
            });
            return Ok(part.ok_or_else(|| (format!("matching /{regex}/"), shown(&found))));
        }
        Ok(if found.len() == 1 {
            Ok(found.swap_remove(0))
        } else {
            Err(("one value".into(), shown(&found)))
        })
    }

    fn selected(&self, path: &JsonPath, json: &Value) -> Result<Vec<Value>, StepError> {
        Ok(match self.scope.select(path, json)? {
            Selected::One(value) => value.into_iter().cloned().collect(),
            // Two are enough to show that it is not one.
            Selected::Many(values) => values.into_iter().take(2).cloned().collect(),
        })
    }
}
