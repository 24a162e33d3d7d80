//! Plans the rehearsals of tests that write to a test-aware component with a twin.

use insitu_model::{
    ByComponent, Component, Plan, PlannedTest, Rehearsal, Selection, Skipped, System, Technique,
};

use crate::{Error, IsolationError, Snapshot, edits::Edits};

/// A test that is due a rehearsal, and can have none, is skipped.
pub(crate) fn add_to(
    plan: &mut Plan,
    system: &System,
    edits: &Edits,
    snapshot: &Snapshot,
) -> Result<(), Error> {
    if !system.components.values().any(Component::calls_for_rehearsal) {
        return Ok(());
    }
    for mut test in std::mem::take(&mut plan.tests) {
        let twins = system.twins_to_rehearse(&test.isolation);
        if let Some(twin) = twins.first().cloned() {
            let pin = edits.pin(&test.name, test.instance.as_ref());
            match rehearsal(system, &test, twins, pin, snapshot)? {
                Ok(rehearsal) => test.rehearsal = Some(rehearsal.into()),
                Err(why) => {
                    let reason = IsolationError::NoRehearsal { twin, why }.to_string();
                    plan.skipped.push(Skipped { name: test.name, instance: test.instance, reason });
                    continue;
                }
            }
        }
        plan.tests.push(test);
    }
    Ok(())
}

fn rehearsal(
    system: &System,
    live: &PlannedTest,
    twins: Vec<String>,
    pin: Option<&str>,
    snapshot: &Snapshot,
) -> Result<Result<Rehearsal, String>, Error> {
    let pins = pin.map(|node| (live.name.clone(), node.into())).into_iter().collect();
    let selection = Selection { tests: vec![live.name.clone()], pins, ..Selection::default() };
    let mut plan = crate::replan(&system.for_rehearsal(&live.name), &selection, snapshot)?;
    let Some(mut test) = plan.tests.pop() else {
        return Ok(Err(plan.skipped.pop().map(|it| it.reason).unwrap_or_default()));
    };
    let (copied, stubbed) = copies_and_stubs(system, &test.isolation);
    if let Some(why) = missed_twin(system, &twins, &test.isolation) {
        return Ok(Err(why));
    }
    let writes_live = |name: &String| live.isolation.get(name).is_some_and(|it| it.writes_live());
    test.must_tag = copied.into_iter().filter(writes_live).collect();
    Ok(Ok(Rehearsal { twins, stubbed, test }))
}

/// Why a rehearsal with this isolation does not get to all the twins.
pub(crate) fn missed_twin(
    system: &System,
    twins: &[String],
    isolation: &ByComponent<Technique>,
) -> Option<String> {
    let (copied, stubbed) = copies_and_stubs(system, isolation);
    let twin = twins.iter().find(|twin| !copied.contains(twin))?;
    let calls_on = |name: &&String| {
        system.components.get(*name).is_some_and(|it| it.dependencies().next().is_some())
    };
    Some(match stubbed.iter().find(calls_on) {
        Some(before) => {
            format!("{before} is on the way to {twin}, and needs `duplicate: twin` too")
        }
        None => format!("a stub ends its traffic before {twin}: use `duplicate: twin` there"),
    })
}

/// A stub stands in for a component that has no `duplicate`.
fn copies_and_stubs(
    system: &System,
    isolation: &ByComponent<Technique>,
) -> (Vec<String>, Vec<String>) {
    let copies = isolation.iter().filter(|(_, technique)| **technique == Technique::Duplicate);
    (copies.map(|(name, _)| name.clone()))
        .partition(|name| system.components.get(name).is_some_and(|it| it.duplicate.is_some()))
}
