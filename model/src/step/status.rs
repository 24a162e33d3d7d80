//! Refuses a status that no reply can have. Under `not` it would pass on every reply.

use super::{Action, Expect, Json};
use crate::Checker;

/// In the order of their numbers, without case or `_`.
const GRPC_CODES: &str = "ok cancelled unknown invalidargument deadlineexceeded notfound \
    alreadyexists permissiondenied resourceexhausted failedprecondition aborted outofrange \
    unimplemented internal unavailable dataloss unauthenticated";

fn is_http_status(name: &str) -> bool {
    let digits = name.strip_suffix("xx").map_or(name.into(), |class| format!("{class}00"));
    digits.len() == 3 && digits.parse().is_ok_and(|code: u16| code >= 100)
}

fn is_grpc_status(name: &str) -> bool {
    let name = name.replace(['_', ' '], "");
    GRPC_CODES.split(' ').enumerate().any(|(code, own)| name == own || name == code.to_string())
}

fn is_exit_code(name: &str) -> bool {
    name.parse::<u8>().is_ok()
}

pub(super) fn check_status(expect: &Expect, action: Action<'_>, checker: &mut Checker) {
    let (is_known, kind, examples): (fn(&str) -> bool, _, _) = match action {
        Action::Http(_) => (is_http_status, "an HTTP status", "200 or 4xx"),
        Action::Grpc(_) => (is_grpc_status, "a gRPC status", "NOT_FOUND or 5"),
        Action::Exec(_) => (is_exit_code, "an exit code", "0 or 255"),
        _ => return,
    };
    let (key, matcher) = match action {
        Action::Exec(_) => ("exit_code", &expect.exit_code),
        _ => ("status", &expect.status),
    };
    let is_choice = |choice: &Json| match choice {
        Json::Number(number) => is_known(&number.to_string()),
        Json::Text(text) => text.literal().is_none_or(|name| is_known(&name.to_lowercase())),
        _ => false,
    };
    let is_valid = |value: &Json| !value.items().is_empty() && value.items().iter().all(is_choice);
    if matcher.as_ref().is_some_and(|matcher| !matcher.compares_only(&is_valid)) {
        checker.report_at(key, format!("this is not {kind}"), format!("write one like {examples}"));
    }
}
