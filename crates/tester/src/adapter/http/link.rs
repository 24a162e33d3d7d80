//! Turns a URL that a component gave, in a link or a redirect, into a path at the step's target.

use http::{HeaderMap, header::HOST};
use insitu_model::Address;
use url::{Position, Url};

use super::request::escapes_base_path;
use crate::{adapter::Call, error::StepError};

/// `from` is the path that a relative `reference` starts at, and `sent` has the request's headers.
pub fn resolve(
    what: &str,
    reference: &str,
    from: &str,
    sent: &HeaderMap,
    call: &Call<'_>,
) -> Result<String, StepError> {
    let target = call.target()?;
    let scheme = target.uri().scheme_str().unwrap_or("http");
    let origin = match sent.get(HOST).and_then(|host| host.to_str().ok()) {
        Some(host) => format!("{scheme}://{host}"),
        None => target.origin().to_string(),
    };
    let from = Url::parse(&format!("{}{from}", origin.trim_end_matches('/')));
    let (from, to) = from
        .and_then(|from| from.join(reference).map(|to| (from, to)))
        .map_err(|error| StepError::fail(format!("{what} `{reference}` is not a URL: {error}")))?;
    let is_at = |address: &Address| {
        Url::parse(&address.uri().to_string()).is_ok_and(|own| own.origin() == to.origin())
    };
    let known = call.client().map_or(&[][..], |client| &client.addresses);
    let is_same_host = to.origin() == from.origin() || is_at(target) || known.iter().any(is_at);
    let base = target.base_path();
    let is_within_base = to.path().strip_prefix(base).is_some_and(|rest| {
        (rest.is_empty() || rest.starts_with('/')) && escapes_base_path(rest, base).is_none()
    });
    if !is_same_host || !is_within_base {
        return Err(StepError::inconc(format!(
            "{what} {to} leaves the component, so it was not followed; if it is the same \
             component, list that address under its `also_at`"
        )));
    }
    Ok(to[Position::BeforePath..Position::AfterQuery].into())
}
