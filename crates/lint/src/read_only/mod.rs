//! Steps that write although `read_only` exempts them from isolation.
//!
//! A POST, a gRPC call or a program may well only read, so none is reported without evidence.

mod evidence;

use std::collections::HashMap;

use insitu_model::{Definition, Piece, Rule, Template, Test, step::Action};

use self::evidence::{Evidence, sounds_like_reading};
use super::{
    claims::Claims,
    flow::{Flow, Id},
    names::{Names, TOKEN},
    report::{Report, Severity},
    rows::Budget,
};

/// A component, and a path without its query.
type Route<'a> = (&'a str, String);

/// The routes at which a POST creates something, each with the test that shows it.
#[derive(Default)]
pub struct Created<'a>(HashMap<Route<'a>, &'a str>);

impl<'a> Created<'a> {
    pub fn by(flows: &[Flow<'a>]) -> Self {
        let mut routes = HashMap::new();
        for flow in flows {
            for (id, _) in flow.iter() {
                if let Some(route) = posted_to(flow, id)
                    .filter(|_| evidence::expects_creation(flow, id, &Names::default()))
                {
                    routes.entry(route).or_insert(flow.name);
                }
            }
        }
        Self(routes)
    }
}

pub fn is_declared_in(test: &Test) -> bool {
    let mut is_declared = test.read_only;
    test.walk(|step| is_declared |= step.read_only);
    is_declared
}

pub fn review(
    flow: &Flow<'_>,
    system: &Definition,
    created: &Created<'_>,
    budget: &mut Budget,
    report: &mut Report,
) {
    if !is_declared_in(flow.test) {
        return;
    }
    let (table, token) = (&flow.test.parameters, Names::with_token());
    let count = budget.rows(flow, "searched for writes", report);
    let mut rows: Vec<_> = table.iter().take(count).map(|row| token.row(row)).collect();
    // What a step shows without a row holds for those that were not filled in.
    rows.extend((table.is_empty() || count < table.len()).then(Names::default));
    let mut read_back = read_back(flow);
    for (id, node) in flow.iter().filter(|(_, node)| flow.test.read_only || node.step.read_only) {
        let Some(action) = node.step.action() else { continue };
        let from_others = || {
            let creator = created.0.get(&posted_to(flow, id)?)?;
            Some(format!("`{creator}` expects such a request to create something"))
        };
        let found = (rows.iter().filter_map(|row| evidence::of_writing(flow, id, system, row)))
            .min_by_key(|found| matches!(found, Evidence::Sign(_)))
            .or_else(|| read_back.remove(&id).or_else(from_others).map(Evidence::Sign));
        let is_vouched_for = node.step.read_only && flow.silences(Rule::ReadOnlyWrites);
        let (severity, why) = match found {
            Some(Evidence::Proof(why)) if !is_vouched_for => (Severity::Error, why),
            Some(Evidence::Sign(why)) => (Severity::Warning, why),
            _ => continue,
        };
        let cause =
            format!("`{action}` is declared `read_only`, so nothing isolates it, but {why}");
        let owner = if flow.test.generated_from.is_some() { "model" } else { "test" };
        let remedy = format!(
            "remove `read_only`. If it truly changes nothing, say `read_only: true` on this step \
             and `silence: read-only-writes` on the {owner}"
        );
        report.note(severity, Rule::ReadOnlyWrites, flow.at(id), cause, remedy);
    }
}

fn route<'a>(flow: &Flow<'a>, id: Id, path: &str) -> Option<Route<'a>> {
    Some((flow.target(id)?, path.split('?').next()?.trim_matches('/').into()))
}

/// Leaves out what sounds like a search.
fn posted_to<'a>(flow: &Flow<'a>, id: Id) -> Option<Route<'a>> {
    let http = flow[id]
        .step
        .http
        .as_deref()
        .filter(|http| http.method.0 == "POST" && http.link.is_none())?;
    route(flow, id, &http.path.to_string())
        .filter(|_| !sounds_like_reading(http, &Names::default()))
}

/// The POSTs whose effect a later step of the test looks at.
fn read_back(flow: &Flow<'_>) -> HashMap<Id, String> {
    let names = Names::with_token();
    let (mut posted, mut captured, mut found) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (id, node) in flow.iter() {
        let Some(action @ Action::Http(http)) = node.action else { continue };
        let step = if node.step.http.is_some() { id } else { node.parent.unwrap_or(id) };
        if let Some(route) = posted_to(flow, step) {
            captured.extend(
                node.step.capture.keys().map(|name| ((route.clone(), name.as_str()), step)),
            );
            let texts = if step == id { names.payload(action) } else { Vec::new() };
            let is_telling =
                |text: &String| text.len() > 2 && !["true", "false", "null"].contains(&&**text);
            for text in texts.into_iter().filter(is_telling) {
                // The token is unique to the test, so it matches on any route.
                posted.insert(((!text.contains(TOKEN)).then(|| route.clone()), text), step);
            }
            continue;
        }
        if let Some((collection, name)) = member(&http.path)
            && let Some(&post) =
                route(flow, id, collection).and_then(|it| captured.get(&(it, name)))
        {
            found.insert(
                post,
                format!("a later step finds something under the `{name}` that it returns"),
            );
        }
        for text in Claims::of(node, &names).sought() {
            let here = route(flow, id, &http.path.to_string()).filter(|_| !text.contains(TOKEN));
            if let Some(&post) = posted.get(&(here, text)).filter(|_| !http.writes()) {
                found.insert(post, "a later step expects to read what it sent".into());
            }
        }
    }
    found
}

/// Takes `/orders/{{ id }}` apart.
fn member(path: &Template) -> Option<(&str, &str)> {
    match path.pieces() {
        [Piece::Text(collection), Piece::Variable(name), ..] if collection.ends_with('/') => {
            Some((collection, name))
        }
        _ => None,
    }
}
