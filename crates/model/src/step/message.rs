//! What the steps that send and await messages have in common.

use std::fmt;

use super::{Json, Operand, Pairs, TemplateVisitor, Text};
use crate::{Checker, Template};

/// A step's keys that say what it does, each with its topic or path. One of them is given.
pub(super) struct Verbs<'a, const N: usize>(pub [(&'static str, &'a Option<Template>); N]);

impl<'a, const N: usize> Verbs<'a, N> {
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &'a Template)> + use<'a, N> {
        self.0.into_iter().filter_map(|(verb, topic)| Some((verb, topic.as_ref()?)))
    }

    pub fn templates(&self, visit: TemplateVisitor<'_, 'a>) {
        self.given().for_each(|(_, topic)| visit(topic));
    }

    pub fn only_one(&self, checker: &mut Checker) -> Option<(&'static str, &'a Template)> {
        let mut given = self.given();
        let only = given.next().filter(|_| given.next().is_none());
        if only.is_none() {
            let verbs = self.0.map(|(verb, _)| format!("`{verb}`")).join(", ");
            checker.report("a step does one thing", format!("give exactly one of {verbs}"));
        }
        only
    }
}

impl<const N: usize> fmt::Display for Verbs<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given().try_for_each(|(verb, topic)| write!(f, "{verb} {topic}"))
    }
}

/// The message that a step sends.
#[derive(Clone, Copy)]
pub struct Content<'a> {
    pub json: Option<&'a Json>,
    pub body: Option<&'a Template>,
    pub headers: Option<&'a Pairs<String, Text>>,
}

impl<'a> Content<'a> {
    pub(super) fn templates(self, visit: TemplateVisitor<'_, 'a>) {
        self.body.into_iter().for_each(&mut *visit);
        let headers = self.headers.into_iter().flat_map(Pairs::values).map(Text::json);
        headers.chain(self.json).for_each(|json| json.templates(visit));
    }

    pub(super) fn validate(self, is_sent: bool, checker: &mut Checker) {
        let has_headers = self.headers.is_some_and(|headers| !headers.is_empty());
        if !is_sent && (self.json.is_some() || self.body.is_some() || has_headers) {
            let remedy = "say under `expect` what the message must be like";
            checker.report("this step sends no message, so it has no content", remedy);
        } else if self.json.is_some() && self.body.is_some() {
            checker.report("a message has one payload", "keep `json` or `body`");
        }
    }
}
