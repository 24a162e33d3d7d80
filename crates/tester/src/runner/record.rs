//! Builds the outcome. All text in it passes here, to be masked, made plain and cut to length.

use std::fmt::{self, Display};

use insitu_model::{Case, Failure, Mismatch, Outcome, Secrets, Verdict, step::Step};

use crate::{
    adapter::Sent,
    check::readable,
    reply::{Reply, Status, show_headers, show_time},
};

const MAX_FAILURES: usize = 20;
const MAX_MISMATCHES: usize = 20;
const MAX_CASES: usize = 10_000;
/// Cases past this number keep their verdict but no reason, unless they are among the first to fail.
const MAX_REASONS: usize = 200;
const NAME: usize = 200;
const VALUE: usize = 500;
const EXCERPT: usize = 4000;

/// Where a step stands: `nurse, row 2, step 3 (log in), branch 1`.
#[derive(Clone, Copy, Default)]
pub struct StepPosition<'p> {
    outer: Option<&'p StepPosition<'p>>,
    word: &'p str,
    index: Option<usize>,
    name: Option<&'p str>,
}

impl<'p> StepPosition<'p> {
    pub fn named(word: &'p str) -> Self {
        Self { word, ..Self::default() }
    }

    pub fn row(&'p self, index: usize) -> Self {
        Self { outer: Some(self), word: "row", index: Some(index), name: None }
    }

    pub fn step(&'p self, word: &'p str, index: usize, step: &'p Step) -> Self {
        Self { outer: Some(self), word, index: Some(index), name: step.name.as_deref() }
    }
}

impl Display for StepPosition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(outer) = self.outer.filter(|outer| !outer.word.is_empty()) {
            write!(f, "{outer}, ")?;
        }
        f.write_str(self.word)?;
        self.index.iter().try_for_each(|index| write!(f, " {}", index + 1))?;
        self.name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

pub struct Record<'a> {
    secrets: &'a Secrets,
    pub outcome: Outcome,
    reasons: usize,
}

impl<'a> Record<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, outcome: Outcome::default(), reasons: 0 }
    }

    /// Masks before it cuts, or a secret's first half could be left. Keeps both ends of long text.
    fn clean(&self, text: &str, limit: usize) -> String {
        let mut text = self.secrets.mask(text).into_owned();
        if text.contains(|c: char| c.is_control() && c != '\n') {
            let plain = strip_ansi_escapes::strip_str(text.replace('\t', "    "));
            text =
                self.secrets.mask(&plain.replace(|c: char| c.is_control() && c != '\n', "")).into();
        }
        if text.len() <= limit {
            return text;
        }
        let (head, tail) =
            (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
        format!("{} … {} bytes … {}", &text[..head], tail - head, &text[tail..])
    }

    fn line(&self, text: &str, limit: usize) -> String {
        self.clean(text.trim(), limit).replace('\n', " ")
    }

    pub fn passed(&mut self, checks: u64) {
        self.outcome.checks += checks;
        if checks > 0 {
            self.outcome.verdict = self.outcome.verdict.max(Verdict::Pass);
        }
    }

    /// Keeps the worst verdict, with the reason of its first occurrence.
    pub fn conclude(&mut self, verdict: Verdict, reason: &str) {
        if verdict > self.outcome.verdict {
            (self.outcome.verdict, self.outcome.reason) =
                (verdict, Some(self.line(reason, 2 * VALUE)));
        }
    }

    /// Records a step that went wrong, and returns why in one line.
    pub fn failure(
        &mut self,
        place: &StepPosition<'_>,
        verdict: Verdict,
        sent: &Sent,
        problem: Problem<'_>,
    ) -> String {
        let (reason, mismatches, received) = match problem {
            Problem::StepError { reason, transcript } => {
                (self.line(reason, VALUE), Vec::new(), self.clean(transcript, EXCERPT))
            }
            Problem::Mismatches { all, reply } => {
                let shown: Vec<_> =
                    all.iter().take(MAX_MISMATCHES).map(|one| self.mismatch(one)).collect();
                (
                    summary(&shown, all.len()),
                    shown,
                    reply.map(|reply| self.reply(reply)).unwrap_or_default(),
                )
            }
        };
        let step = self.line(&place.to_string(), NAME);
        let reason = format!("{step}: {reason}");
        self.conclude(verdict, &reason);
        if self.outcome.failures.len() < MAX_FAILURES {
            let detail = self.clean(&sent.detail, EXCERPT);
            let lines = detail
                .lines()
                .map(|line| ("> ", line))
                .chain(received.lines().map(|line| ("< ", line)));
            let transcript = lines.flat_map(|(mark, line)| [mark, line, "\n"]).collect();
            let request = self.line(&sent.summary, VALUE);
            self.outcome.failures.push(Failure { step, request, mismatches, transcript });
        }
        reason
    }

    fn mismatch(&self, Mismatch { subject, expected, actual }: &Mismatch) -> Mismatch {
        Mismatch {
            subject: self.line(subject, NAME),
            expected: self.line(expected, VALUE),
            actual: self.line(actual, VALUE),
        }
    }

    fn reply(&self, reply: &Reply) -> String {
        let status = match &reply.status {
            Status::Absent => String::new(),
            Status::Exit(code) => format!("exit code {code} after {}\n", show_time(reply.elapsed)),
            status => format!("{status} after {}\n", show_time(reply.elapsed)),
        };
        let head = status + &show_headers(&reply.headers);
        let parts = [head.as_bytes(), &reply.body, &reply.stderr]
            .into_iter()
            .filter(|part| !part.is_empty());
        let parts = parts.map(|part| self.clean(readable(part, reply).trim_end(), EXCERPT));
        parts.collect::<Vec<_>>().join("\n")
    }

    /// Past the limit, only cases that did not pass are kept, up to a tenth more.
    pub fn case(&mut self, case: &Case) {
        let has_failed = case.verdict > Verdict::Pass;
        let kept = self.outcome.cases.len();
        if kept >= MAX_CASES + if has_failed { MAX_CASES / 10 } else { 0 } {
            return;
        }
        let has_room = if has_failed { self.reasons < MAX_REASONS } else { kept < MAX_REASONS };
        self.reasons += usize::from(has_failed);
        let reason =
            case.reason.as_deref().filter(|_| has_room).map(|reason| self.line(reason, VALUE));
        self.outcome.cases.push(Case { name: self.line(&case.name, NAME), reason, ..*case });
    }
}

#[derive(Clone, Copy)]
pub enum Problem<'a> {
    StepError { reason: &'a str, transcript: &'a str },
    Mismatches { all: &'a [Mismatch], reply: Option<&'a Reply> },
}

fn summary(shown: &[Mismatch], count: usize) -> String {
    let Some(Mismatch { subject, expected, actual }) = shown.first() else { return String::new() };
    let more = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
    format!("{subject}: expected {expected}, got {actual}{more}")
}
