//! Refuses a status that no reply can have. Under `not` it would pass on every reply.

use std::ops::RangeInclusive;

use super::{Action, Expect, Json, Matcher};
use crate::Checker;

/// In the order of their numbers, without case or `_`.
const GRPC_CODES: &str = "ok cancelled unknown invalidargument deadlineexceeded notfound \
    alreadyexists permissiondenied resourceexhausted failedprecondition aborted outofrange \
    unimplemented internal unavailable dataloss unauthenticated";

/// The codes that `404`, `4xx` or `NOT_FOUND` stands for in a reply to this action.
pub fn status_codes(action: Action<'_>, name: &str) -> Option<RangeInclusive<u16>> {
    let code = match action {
        Action::Http(_) => return http_codes(name),
        Action::Grpc(_) => grpc_code(name)?,
        Action::Exec(_) => name.parse::<u8>().ok()?.into(),
        _ => return None,
    };
    Some(code..=code)
}

pub(super) fn http_codes(name: &str) -> Option<RangeInclusive<u16>> {
    let name = name.to_lowercase();
    let class = name.strip_suffix("xx");
    let digits = class.map_or(name.clone(), |class| format!("{class}00"));
    let first = digits.parse().ok().filter(|code| digits.len() == 3 && *code >= 100)?;
    Some(first..=first + if class.is_some() { 99 } else { 0 })
}

pub(super) fn grpc_code(name: &str) -> Option<u16> {
    let name = name.to_lowercase().replace(['_', ' '], "");
    let mut known = (0..).zip(GRPC_CODES.split(' '));
    Some(known.find(|(code, own): &(u16, _)| name == *own || name == code.to_string())?.0)
}

/// Whether each status that the matcher compares with is a known one.
pub(super) fn names_only(matcher: &Matcher<Json>, is_known: impl Fn(&str) -> bool) -> bool {
    let is_choice = |choice: &Json| match choice {
        Json::Number(number) => is_known(&number.to_string()),
        Json::Text(text) => text.literal().is_none_or(&is_known),
        _ => false,
    };
    matcher.compares_only(&|it: &Json| !it.items().is_empty() && it.items().iter().all(is_choice))
}

pub(super) fn check_status(expect: &Expect, action: Action<'_>, checker: &mut Checker) {
    let (kind, examples) = match action {
        Action::Http(_) => ("an HTTP status", "200 or 4xx"),
        Action::Grpc(_) => ("a gRPC status", "NOT_FOUND or 5"),
        Action::Exec(_) => ("an exit code", "0 or 255"),
        _ => return,
    };
    let is_known = |name: &str| status_codes(action, name).is_some();
    let (key, matcher) = match action {
        Action::Exec(_) => ("exit_code", &expect.exit_code),
        _ => ("status", &expect.status),
    };
    if matcher.as_ref().is_some_and(|matcher| !names_only(matcher, is_known)) {
        checker.report_at(key, format!("this is not {kind}"), format!("write one like {examples}"));
    }
}
