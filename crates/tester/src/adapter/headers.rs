//! Request headers for HTTP and gRPC, and the reply headers that gates and tagging proxies add.

use http::{HeaderMap, HeaderName, HeaderValue, header::USER_AGENT};
use insitu_model::{
    step::{Pairs, Text},
    tag,
};

use super::Call;
use crate::error::StepError;

/// The name under which baggage and brokers' messages carry the tag.
pub const TAG: &str = tag::MEMBER;

const TEST: HeaderName = HeaderName::from_static(tag::TEST);
const TRACE_PARENT: HeaderName = HeaderName::from_static(tag::TRACE_PARENT);
const RESIDUE: HeaderName = HeaderName::from_static(tag::RESIDUE);
const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
const REFUSED: HeaderName = HeaderName::from_static("x-insitu-refused");
const FAILED: HeaderName = HeaderName::from_static("x-insitu-failed");

pub fn value(name: &HeaderName, text: &str) -> Result<HeaderValue, StepError> {
    HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| {
        StepError::fail(format!(
            "a value with a line break or control character cannot be put into the header {name}"
        ))
    })
}

/// The step's own headers, then those of its component that the step does not give.
pub fn typed<'a>(
    own: &'a Pairs<String, Text>,
    call: &Call<'a>,
) -> impl Iterator<Item = &'a (String, Text)> + use<'a> {
    let shared = call.client().map_or(&[][..], |client| &client.headers);
    let is_given = |name: &str| own.keys().any(|given| given.eq_ignore_ascii_case(name));
    own.iter().chain(shared.iter().filter(move |(name, _)| !is_given(name)))
}

/// Appends the members of a list, but for any tag among them.
pub fn add_baggage(list: &str, baggage: &mut String) {
    let is_tag = |member: &str| {
        member.split(['=', ';']).next().is_some_and(|key| key.trim().eq_ignore_ascii_case(TAG))
    };
    let others = list.split(',').map(str::trim).filter(|it| !it.is_empty() && !is_tag(it));
    baggage.extend(others.flat_map(|member| [",", member]));
}

/// The [`typed`] headers, with the tag in place of any that they hold.
pub fn tagged(own: &Pairs<String, Text>, call: &Call<'_>) -> Result<HeaderMap, StepError> {
    let (scope, token) = (call.scope, &call.scope.context.job.token);
    let mut headers = HeaderMap::with_capacity(own.len() + 7);
    // First, as libraries that shorten baggage drop members from the end.
    let mut baggage = format!("{TAG}={token}");
    for (name, values) in typed(own, call) {
        let name = HeaderName::try_from(name)
            .map_err(|_| StepError::error(format!("`{name}` cannot name a header")))?;
        for text in values.items() {
            let text = scope.text(text)?;
            if name == BAGGAGE {
                add_baggage(&text, &mut baggage);
            } else {
                let added = headers.try_append(&name, value(&name, &text)?);
                added.map_err(|_| StepError::error("the step has too many headers"))?;
            }
        }
    }
    if scope.context.seeks_residue() {
        if let Some((_, others)) = baggage.split_once(',') {
            headers.insert(BAGGAGE, value(&BAGGAGE, others)?);
        }
        headers.remove(TEST);
        headers.insert(RESIDUE, value(&RESIDUE, token)?);
    } else {
        headers.insert(BAGGAGE, value(&BAGGAGE, &baggage)?);
        headers.insert(TEST, value(&TEST, token)?);
        let own = headers.get(TRACE_PARENT).map(HeaderValue::as_bytes);
        if let Some(trace_parent) = tag::trace_parent(token, own) {
            headers.insert(TRACE_PARENT, value(&TRACE_PARENT, &trace_parent)?);
        }
    }
    if let Some(only) = scope.context.carrier {
        let all = tag::Carrier::ALL.into_iter().zip([TEST, BAGGAGE, TRACE_PARENT]);
        all.filter(|(carrier, _)| *carrier != only)
            .for_each(|(_, name)| drop(headers.remove(name)));
    }
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("insitu"));
    Ok(headers)
}

/// Rejects a reply that a gate or tagging proxy generated, whatever the step expects.
pub fn from_component(headers: &HeaderMap) -> Result<(), StepError> {
    let said =
        |name| headers.get(name).map(|why: &HeaderValue| String::from_utf8_lossy(why.as_bytes()));
    match (said(REFUSED), said(FAILED)) {
        (Some(why), _) => {
            Err(StepError::inconc(format!("a gate refused the test's request: {why}")))
        }
        (_, Some(why)) => {
            Err(StepError::fail(format!("the component behind the gate did not answer: {why}")))
        }
        (None, None) => Ok(()),
    }
}
