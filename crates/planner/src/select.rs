//! Which components a change affects, and which tests cover them.

use std::collections::HashSet;

use indexmap::IndexSet;
use insitu_model::{Address, Plan, Selection, Technique, Test, suggest};

use crate::{Error, edits::Edits, graph::Graph, reach::Isolation};

/// A selected test.
pub(crate) struct Choice<'a> {
    pub name: &'a str,
    pub test: &'a Test,
    pub why: String,
    /// It covers a changed component, and so goes first when room is short.
    pub urgent: bool,
    /// If any, it runs against these instances alone.
    pub only_at: Vec<Address>,
}

pub(crate) struct Selected<'a> {
    pub tests: Vec<Choice<'a>>,
    /// Nearest to a change first.
    pub affected: IndexSet<usize>,
    /// How many of the first of those select the tests that cover them.
    pub selecting: usize,
}

/// Returns a plan in which all that is affected is still untested, and the tests to put in it.
pub(crate) fn select<'a>(
    graph: &Graph<'a>,
    selection: &Selection,
    edits: &Edits,
) -> Result<(Plan, Selected<'a>), Error> {
    let system = graph.system;
    let named = named_tests(graph, selection)?;
    let changed = changed_components(graph, selection)?;
    let mut plan = Plan { system: system.name.clone(), ..Plan::default() };

    // Nearest to a change first, which makes each chain a shortest one.
    let mut affected = changed.clone();
    for (dependent, dependency) in graph.dependents_of(&Vec::from_iter(changed.iter().copied())) {
        if affected.insert(dependent) {
            plan.affected_through
                .insert(graph.names[dependent].into(), graph.names[dependency].into());
        }
    }
    let by_change = affected.len();
    let edited: HashSet<&str> = selection.changed_tests.iter().map(String::as_str).collect();
    let scaled: IndexSet<_> =
        selection.new_instances.keys().filter_map(|name| graph.index(name)).collect();
    let everything = selection.everything
        || changed.is_empty() && named.is_empty() && edited.is_empty() && scaled.is_empty();
    if everything {
        affected.extend(0..graph.len());
    }
    // From here on, being affected selects no further test.
    let selecting = affected.len();
    affected.extend(&scaled);
    for (name, test) in system.all_tests() {
        if edited.contains(name.as_str()) || changed.is_empty() && named.contains(name.as_str()) {
            affected.extend(graph.indices(&test.covers));
        }
    }
    let names =
        |set: &IndexSet<usize>| set.iter().map(|&index| graph.names[index].to_owned()).collect();
    (plan.changed, plan.affected) = (names(&changed), names(&affected));
    plan.changed.extend_from_slice(&selection.removed);

    let mut chosen = Vec::new();
    for (name, test) in system.all_tests() {
        let nearest =
            graph.indices(&test.covers).filter_map(|index| affected.get_index_of(&index)).min();
        let mut only_at = Vec::new();
        let why = match nearest.filter(|&rank| rank < selecting) {
            _ if named.contains(name.as_str()) => "asked for by name".into(),
            _ if !named.is_empty() => continue,
            None if edited.contains(name.as_str()) => {
                "the test, or how it is isolated, changed".into()
            }
            None => {
                let [only] = &test.covers[..] else { continue };
                let Some(new) = selection.new_instances.get(only) else { continue };
                only_at.clone_from(new);
                format!("covers {only}, which has a new instance")
            }
            Some(rank) if rank >= by_change => "everything is tested".into(),
            Some(rank) => explain(&plan, &plan.affected[rank]),
        };
        if edits.leaves_out(name) {
            plan.left_out.push(name.clone());
            continue;
        }

        chosen.push(Choice {
            name,
            test,
            why,
            only_at,
            urgent: nearest.is_some_and(|rank| rank < changed.len()),
        });
    }
    for &index in &affected {
        plan.untested.push(graph.names[index].into());
        if selection.strict || changed.contains(&index) || scaled.contains(&index) {
            plan.must_be_tested.push(graph.names[index].into());
        }
    }
    Ok((plan, Selected { tests: chosen, affected, selecting }))
}

/// The untested components that have a test which was not selected.
pub(crate) fn untested_by_choice(graph: &Graph, plan: &Plan, selected: &Selected) -> Vec<String> {
    if plan.untested.is_empty() {
        return Vec::new();
    }
    let chosen: HashSet<&str> = selected.tests.iter().map(|choice| choice.name).collect();
    let passed_over = graph.system.all_tests().filter(|(name, _)| !chosen.contains(name.as_str()));
    let coverable: HashSet<&String> = passed_over.flat_map(|(_, test)| &test.covers).collect();
    plan.untested.iter().filter(|name| coverable.contains(name)).cloned().collect()
}

/// The components that a test covers. Stubs do not count, as they are not the real component.
pub(crate) fn covered<'a>(
    graph: &Graph,
    test: &'a Test,
    isolation: Option<&Isolation>,
) -> Vec<&'a String> {
    let is_copy = |name: &String| {
        isolation.is_some_and(|it| it.techniques.get(name) == Some(&Technique::Duplicate))
    };
    let is_stubbed = |name: &String| {
        is_copy(name) && graph.index(name).is_some_and(|index| graph.is_stub(index))
    };
    test.covers.iter().filter(|name| !is_stubbed(name)).collect()
}

fn named_tests<'s>(graph: &Graph, selection: &'s Selection) -> Result<HashSet<&'s str>, Error> {
    match selection.tests.iter().find(|name| graph.system.test(name).is_none()) {
        None => Ok(selection.tests.iter().map(String::as_str).collect()),
        Some(name) => Err(Error::Unknown {
            kind: "test",
            name: name.clone(),
            remedy: suggest(name, graph.system.all_tests().map(|(name, _)| name.as_str())),
        }),
    }
}

fn changed_components(graph: &Graph, selection: &Selection) -> Result<IndexSet<usize>, Error> {
    let index = |name: &String| {
        graph.index(name).ok_or_else(|| Error::Unknown {
            kind: "component",
            name: name.clone(),
            remedy: suggest(name, graph.names.iter().copied()),
        })
    };
    selection.changed.iter().map(index).collect()
}

fn explain(plan: &Plan, covered: &str) -> String {
    const SHOWN: usize = 10;
    let mut chain: Vec<&str> = plan.chain(covered).collect();
    if chain.len() > SHOWN {
        chain.splice(SHOWN / 2..chain.len() - SHOWN / 2, ["…"]);
    }
    match chain[..] {
        [_, .., changed] => format!(
            "covers {covered}, which depends on the changed {changed}: {}",
            chain.join(" → ")
        ),
        _ => format!("covers {covered}, which changed"),
    }
}
