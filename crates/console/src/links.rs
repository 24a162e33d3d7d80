//! The console's addresses. Names travel in the query, where any text is safe.

use insitu_model::RunId;

pub const ROOT: &str = "/console";

/// Empty values are left out.
pub(crate) fn to<'a>(page: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = query.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    format!("{ROOT}/{page}{}{query}", if query.is_empty() { "" } else { "?" })
}

/// The same address with one more parameter.
pub(crate) fn with(address: &str, name: &str, value: &str) -> String {
    let pair = form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
    format!("{address}{}{pair}", if address.contains('?') { '&' } else { '?' })
}

pub fn node(name: &str) -> String {
    to("node", [("name", name)])
}

pub fn system(name: &str) -> String {
    to("system", [("name", name)])
}

pub(crate) fn component(system: &str, component: &str) -> String {
    to("system", [("name", system), ("focus", component)])
}

pub fn run(id: RunId) -> String {
    format!("{ROOT}/runs/{id}")
}

pub fn plan(run: RunId) -> String {
    format!("{ROOT}/runs/{run}/plan")
}
