//! Finds the exchanges that match monitors' patterns. Only digests of their keys leave the node.

use std::collections::BTreeSet;

use insitu_model::{
    ExchangePattern, path_below,
    step::{Capture, Expect, Short, Step},
};
use insitu_observe::{Event, EventKind, Events, MonitorTerms};
use insitu_proto::v1::{
    Exchange, Exchanges, RequestFilter, TapTerms, exchange::Ending, tap_report::Report,
};
use insitu_tester::{Inspected, Inspector, Message, StepError};

use super::digest::{Digester, READ_FIELDS, message, whole_terms};

pub(super) struct Monitors {
    terms: MonitorTerms,
    patterns: Vec<Pattern>,
    inspector: Inspector,
}

/// A monitor's pattern, as the steps that check it.
struct Pattern {
    monitor: usize,
    is_when: bool,
    source: ExchangePattern,
    request: Step,
    /// By itself first, as a status that differs makes the body needless. Absent if any will do.
    status: Option<Step>,
    reply: Step,
    always: Option<Step>,
}

fn step(expect: Option<&Expect>, key: Option<&Short<Capture>>) -> Step {
    let capture = key.map(|key| ("key".to_owned(), key.clone())).into_iter().collect();
    Step { expect: expect.cloned().map(Box::new), capture, ..Step::default() }
}

impl Pattern {
    fn new(
        monitor: usize,
        is_when: bool,
        source: &ExchangePattern,
        always: Option<&Expect>,
    ) -> Self {
        let status = source.expect.as_ref().and_then(|expect| expect.status.clone());
        // A rule about the status would be true of all successes.
        let takes_any = status.is_none() && always.is_some_and(|always| always.status.is_some());
        Self {
            monitor,
            is_when,
            request: step(source.request.as_deref(), source.request_key.as_ref()),
            status: (!takes_any).then(|| step(Some(&Expect { status, ..Expect::default() }), None)),
            reply: step(source.expect.as_deref(), source.key.as_ref()),
            always: always.map(|always| step(Some(always), None)),
            source: source.clone(),
        }
    }
}

impl Monitors {
    pub fn new(terms: MonitorTerms) -> serde_json::Result<Self> {
        let mut patterns = Vec::new();
        for (position, monitor) in terms.monitors.iter().enumerate() {
            let both = [(true, Some(&monitor.when)), (false, monitor.other())];
            for (is_when, pattern) in both {
                let here = pattern.filter(|it| monitor.component_of(it) == terms.component);
                patterns.extend(
                    here.map(|it| Pattern::new(position, is_when, it, monitor.always.as_deref())),
                );
            }
        }
        Ok(Self { terms, patterns, inspector: Inspector::new()? })
    }

    fn events_of(&self, exchange: &Exchange, events: &mut Vec<(usize, Event)>) {
        let target = String::from_utf8_lossy(&exchange.target);
        let Some(target) = path_below(&target, &self.terms.base_path) else { return };
        let (began_micros, ended_micros) = (exchange.began_micros, exchange.ended_micros());
        for pattern in &self.patterns {
            let mut add =
                |kind| events.push((pattern.monitor, Event { kind, began_micros, ended_micros }));
            if exchange.held {
                add(EventKind::Doubt);
            }
            let has_method =
                pattern.source.method.as_ref().is_none_or(|it| it.0 == *exchange.method);
            let Some(key) = has_method.then(|| pattern.source.path.find(target)).flatten() else {
                continue;
            };
            match exchange.ending() {
                Ending::Open => {}
                // The component may well have done what was asked.
                Ending::CallerLeft if !pattern.is_when => add(EventKind::Doubt),
                Ending::CallerLeft => {}
                Ending::Failed if exchange.held => {}
                Ending::Complete | Ending::Failed => {
                    self.inspect(pattern, exchange, key)
                        .unwrap_or(Some(EventKind::Doubt))
                        .into_iter()
                        .for_each(add);
                }
            }
        }
    }

    fn inspect(
        &self,
        pattern: &Pattern,
        exchange: &Exchange,
        mut key: Option<String>,
    ) -> Result<Option<EventKind>, StepError> {
        let grpc = exchange.grpc_status();
        // A caller of gRPC that gets no status takes it for UNAVAILABLE.
        let grpc = grpc.or(exchange.grpc.then_some(14));
        let with_status = |it: Message| it.with_status(exchange.status as u16, grpc);
        if let Some(status) = &pattern.status {
            let head = with_status(Message::new(Default::default(), None, Default::default()));
            if matches!(self.inspector.inspect(status, &head)?, Inspected::Differs(_)) {
                return Ok(None);
            }
        }
        // Without a matcher for it, a status would have to be a success.
        let reply_for = |step: &Step| {
            let body = exchange.reply().whole_body().filter(|_| !exchange.grpc);
            let waited = if exchange.held { 0 } else { exchange.waited_micros };
            let reply = message(exchange.reply(), body, waited);
            if step.expect.as_ref().is_some_and(|it| it.status.is_some()) {
                with_status(reply)
            } else {
                reply
            }
        };
        let request = || {
            message(
                exchange.request(),
                exchange.request().whole_body().filter(|_| !exchange.grpc),
                0,
            )
        };
        let mut lacks_key = false;
        for (step, is_reply) in [(&pattern.request, false), (&pattern.reply, true)] {
            let inspected = match is_reply {
                _ if step.expect.is_none() && step.capture.is_empty() => continue,
                true => self.inspector.inspect(step, &reply_for(step))?,
                false => self.inspector.inspect(step, &request())?,
            };
            match inspected {
                Inspected::Matches(captured) => key = captured.or(key),
                Inspected::LacksCapture => lacks_key = true,
                Inspected::Differs(_) => return Ok(None),
            }
        }
        if let Some(always) = &pattern.always
            && let Inspected::Differs(mismatch) =
                self.inspector.inspect(always, &reply_for(always))?
        {
            // What was there is business data.
            let what = format!("{} is not {}", mismatch.subject, mismatch.expected);
            return Ok(Some(EventKind::Broken(what.chars().take(200).collect())));
        }
        let digest = self.terms.digest(&key.unwrap_or_default());
        Ok(match (pattern.is_when, lacks_key) {
            (true, true) => Some(EventKind::Broken("it has no key".into())),
            (true, false) => Some(EventKind::When(digest)),
            (false, true) => None,
            (false, false) => Some(EventKind::Other(digest)),
        })
    }
}

impl Digester for Monitors {
    fn terms(&self) -> TapTerms {
        let only = self.patterns.iter().map(|Pattern { source, .. }| RequestFilter {
            method: source.method.as_ref().map(ToString::to_string).unwrap_or_default(),
            path_prefix: format!("{}{}", self.terms.base_path, source.path.prefix()).into(),
        });
        // Cookies and credentials stay in the gate unless a rule looks at them.
        let mut fields = BTreeSet::from_iter(READ_FIELDS.into_iter().chain(["content-type"]));
        for step in self
            .patterns
            .iter()
            .flat_map(|it| [&it.request, &it.reply].into_iter().chain(&it.always))
        {
            fields.extend(step.expect.iter().flat_map(|it| it.headers.keys()).map(String::as_str));
            fields.extend(step.capture.values().filter_map(|capture| capture.header.as_deref()));
        }
        let fields = fields.into_iter().map(String::from).collect();
        TapTerms { only: only.collect(), fields, ..whole_terms() }
    }

    fn add(&mut self, batch: Exchanges) -> serde_json::Result<Report> {
        let mut events = Vec::new();
        batch.exchanges.iter().for_each(|exchange| self.events_of(exchange, &mut events));
        let (began_micros, ended_micros) = (batch.first_missed_micros, batch.last_missed_micros);
        for pattern in self.patterns.iter().filter(|_| batch.missed > 0) {
            events.push((
                pattern.monitor,
                Event { kind: EventKind::Doubt, began_micros, ended_micros },
            ));
        }
        let events = Events { events, until_micros: batch.until_micros };
        serde_json::to_vec(&events).map(Report::DigestJson)
    }
}
