//! Compares a reply with what its step expects, and takes the captures from it.

mod body;
mod capture;
mod matcher;
mod schema;
mod stand_ins;
mod text;
mod xml;

use insitu_model::{
    Mismatch, Verdict,
    step::{Expect, Json, Matcher, Operand, Selected, Step, number::write},
};
use serde_json::Value;

use self::{
    body::Body,
    matcher::{Source, Subject, Truth, describe, evaluate},
};
pub use self::{schema::Schemas, text::readable};
use crate::{
    error::StepError,
    reply::{Reply, Status, show_time},
    scope::{Scope, as_text},
};

const SECONDS_A_DAY: i64 = 24 * 60 * 60;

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

/// `step` judges the reply to the action of `asking`, which is `step` itself unless that is a branch.
pub fn check<'s>(
    step: &'s Step,
    asking: &Step,
    reply: &Reply,
    scope: &Scope<'_>,
) -> Result<Findings<'s>, StepError> {
    let (expect, body) = (step.expect.as_deref(), Body::read(step, reply)?);
    let mut inspection = Inspection { reply, scope, findings: Findings::default() };
    inspection.cases();
    inspection.status(expect)?;
    reply.faults.iter().for_each(|fault| inspection.record(fault.clone(), Verdict::Fail));
    if let Some(expect) = expect {
        if let Some(days) = &expect.certificate_days {
            inspection.certificate(days, asking)?;
        }
        inspection.content(expect, &body)?;
    }
    inspection.findings.is_expected = inspection.findings.mismatches.is_empty();
    for (name, capture) in step.capture.iter() {
        match inspection.capture(capture, &body)? {
            Ok(value) => {
                // Secrets are masked in a failing reply too, as that reply is shown.
                if capture.secret {
                    let each = value.as_array().filter(|_| capture.all);
                    let each = each.map_or(std::slice::from_ref(&value), Vec::as_slice);
                    each.iter().for_each(|one| scope.context.secrets.hide(&as_text(one)));
                }
                inspection.findings.captured.push((name, value));
            }
            Err((expected, actual)) if inspection.findings.is_expected => {
                inspection.mismatch(format!("capture {name}"), expected, actual);
            }
            Err(_) => {}
        }
    }
    if let (Some(name), Ok(value)) = (&step.receive, body.json) {
        inspection.findings.captured.push((name, value));
    }
    Ok(inspection.findings)
}

fn show(subject: Subject<'_>) -> String {
    match (subject.source, subject.values) {
        (Source::Status(status), _) => status.to_string(),
        (_, []) => "nothing".into(),
        (Source::Place, [value @ Value::Array(items)]) => {
            format!("a list of {}: {}", items.len(), write(value))
        }
        (_, [value]) => write(value),
        (_, values) => {
            format!(
                "{} values: {}",
                values.len(),
                write(&values.iter().copied().cloned().collect())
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
            let expected = describe(matcher, subject, self.scope)?;
            self.mismatch(name.to_string(), expected, show(subject));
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
        self.reply
            .headers
            .get_all(name)
            .iter()
            .map(|value| text::of_header(value.as_bytes()).into())
            .collect()
    }

    fn content(&mut self, expect: &Expect, body: &Body<'_>) -> Result<(), StepError> {
        let reply = self.reply;
        for (name, matcher) in expect.headers.iter() {
            let values = self.header(name);
            let values: Vec<_> = values.iter().collect();
            self.apply(format_args!("header {name}"), matcher, &values, Source::Header)?;
        }
        for (path, matcher) in expect.json.iter() {
            let json = match &body.json {
                Ok(json) => json,
                Err(actual) => {
                    self.unparsed("JSON", actual);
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
        for (path, matcher) in expect.xpath.iter() {
            match &body.xml {
                Some(Ok(xml)) => {
                    let found = xml.select(&path.render(|name| self.scope.lookup(name))?)?;
                    let name = format_args!("xpath {}", path.template());
                    self.apply(name, matcher, &Vec::from_iter(&found), Source::Header)?;
                }
                Some(Err(actual)) => {
                    self.unparsed("XML", actual);
                    break;
                }
                None => {}
            }
        }
        for (name, matcher) in [("body", &expect.body), ("stdout", &expect.stdout)] {
            if let Some(matcher) = matcher {
                self.apply(name, matcher, &[&body.text(matcher.negates())?], Source::Place)?;
            }
        }
        if let Some(matcher) = &expect.stderr {
            self.apply("stderr", matcher, &[&body.stderr(matcher.negates())?], Source::Place)?;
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

    fn unparsed(&mut self, expected: &str, actual: &str) {
        let is_absent = self.reply.status.is_not_found() && !self.findings.mismatches.is_empty();
        self.findings.is_failure |= !is_absent;
        self.mismatch("body".into(), expected, actual);
    }

    fn certificate(&mut self, days: &Matcher<Json>, asking: &Step) -> Result<(), StepError> {
        let context = self.scope.context;
        let expiry =
            context.job.test.target_of(asking).and_then(|it| context.certificate_expiry(it));
        let expiry = expiry.ok_or_else(|| {
            StepError::inconc("there is no certificate to check: the connection has no TLS, as none to a copy has")
        })?;
        let left = (expiry - jiff::Timestamp::now().as_second()).div_euclid(SECONDS_A_DAY);
        self.apply("days until the certificate expires", days, &[&left.into()], Source::Place)
    }
}
