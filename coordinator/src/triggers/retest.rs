//! Merges triggers into the selection of one run.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use insitu_model::{Address, Definition, Instance, Selection, Source, System, Trigger};
use insitu_proto::v1;
use insitu_store::QueuedTrigger;

use super::{
    context::Context,
    outline::Difference,
    queue::Applied,
    settlement::{Baseline, Rollback, Settlement},
};
use crate::Error;

/// Of changes and of names, a run records no more than this. Its selection has no limit.
const MAX_RECORDED: usize = 200;

pub(super) struct Retest {
    pub applied: Arc<Applied>,
    /// The applied system with today's instances, where those differ from the file's.
    current: Option<System>,
    pub selection: Selection,
    pub versions: IndexMap<String, String>,
    pub trigger: Trigger,
    /// The part of the selection that came from triggers, and so shows in no later comparison.
    reported: Selection,
    /// A person or a pipeline has made a change that is new.
    is_deliberate: bool,
}

pub(super) fn join(into: &mut Selection, other: &Selection) {
    into.everything |= other.everything;
    into.changed.extend_from_slice(&other.changed);
    for (name, addresses) in &other.new_instances {
        into.new_instances.entry(name.clone()).or_default().extend_from_slice(addresses);
    }
}

/// Drops repeats, and what has gone since it was asked for.
fn tidy(selection: &mut Selection, system: &System) {
    let mut changed: IndexSet<_> = selection.changed.drain(..).collect();
    changed.retain(|name| system.components.contains_key(name));
    selection.new_instances.retain(|name, addresses| {
        let asked: IndexSet<_> = addresses.drain(..).collect();
        let instances = system.components.get(name).into_iter().flat_map(|one| one.instances());
        addresses.extend(instances.map(|(_, at)| at.clone()).filter(|at| asked.contains(at)));
        !addresses.is_empty() && !changed.contains(name)
    });
    selection.changed.extend(changed);
}

impl Retest {
    pub fn gather(
        context: &Context,
        applied: Arc<Applied>,
        baseline: &Baseline,
        batch: &[Arc<QueuedTrigger>],
    ) -> Result<Self, Error> {
        let sources: IndexSet<_> = batch.iter().map(|trigger| trigger.record.source).collect();
        let mut difference = Difference::default();
        let mut reported = Selection::default();
        let mut is_deliberate = sources.contains(&Source::Http);
        if sources.contains(&Source::Apply) {
            difference = applied.outline.since(baseline.passed.as_ref());
            is_deliberate |= !difference.changes.is_empty();
            let unpassed = baseline.unpassed(&applied.system);
            difference.changes.extend(unpassed.changes);
            reported = unpassed.selection;
        }
        let Difference { mut selection, changes, mut versions } = difference;
        let mut changes = IndexSet::<_>::from_iter(changes);
        for trigger in batch.iter().filter(|trigger| trigger.record.source != Source::Apply) {
            let is_routine = trigger.record.source == Source::Schedule;
            join(if is_routine { &mut selection } else { &mut reported }, &trigger.selection);
            versions.extend(trigger.versions.clone());
            changes.extend(trigger.record.changes.iter().cloned());
        }
        // More of something that has not passed is no mere new instance.
        let unproven = reported.new_instances.keys().filter(|name| baseline.owes(name));
        reported.changed.extend(unproven.cloned().collect::<Vec<_>>());
        join(&mut selection, &reported);
        selection.strict = applied.strict;

        let canaries = batch.first().map(|first| first.canaries().to_vec()).unwrap_or_default();
        let current = current_system(context, &applied.system, &canaries)?;
        for selection in [&mut selection, &mut reported] {
            tidy(selection, current.as_ref().unwrap_or(&applied.system));
        }
        let by: IndexSet<_> =
            batch.iter().filter_map(|trigger| trigger.record.by.clone()).collect();
        let mut meant = IndexMap::new();
        if sources.contains(&Source::Apply) {
            meant = applied.system.watched_versions();
        }
        meant.extend(versions.clone());
        let trigger = Trigger {
            versions: meant,
            sources: sources.into_iter().collect(),
            by: by.into_iter().take(MAX_RECORDED).collect(),
            changes: changes.into_iter().take(MAX_RECORDED).collect(),
            merged: batch.len(),
            last: batch.last().map_or(0, |trigger| trigger.record.id),
            canaries,
            ..Trigger::default()
        };
        Ok(Self { applied, current, selection, versions, trigger, reported, is_deliberate })
    }

    pub fn system(&self) -> &System {
        self.current.as_ref().unwrap_or(&self.applied.system)
    }

    /// A component that nothing called can be removed without a test having anything to say.
    pub fn is_empty(&self) -> bool {
        let Selection { everything, changed, changed_tests, new_instances, .. } = &self.selection;
        !everything && changed.is_empty() && changed_tests.is_empty() && new_instances.is_empty()
    }

    pub fn submission(&self) -> Result<v1::Submission, Error> {
        let mut wire = self.applied.wire.clone();
        wire.selection_json = serde_json::to_vec(&self.selection)?;
        if let Some(system) = &self.current {
            wire.system_json = serde_json::to_vec(system)?;
        }
        Ok(wire)
    }

    pub fn settlement(&self) -> Settlement {
        let system = &self.applied.system;
        let is_live = self.trigger.canaries.is_empty();
        let rollback = match () {
            () if self.is_deliberate => Rollback::Always,
            () if is_live && !self.selection.changed.is_empty() => Rollback::UnlessJustDone,
            () => Rollback::Never,
        };
        Settlement {
            system: system.name.clone(),
            last: self.trigger.last,
            outline: (self.trigger.sources.contains(&Source::Apply))
                .then(|| self.applied.outline.clone()),
            tested: is_live.then(|| self.selection.clone()),
            reported: self.reported.clone(),
            webhooks: system.notify.iter().map(|webhook| (**webhook).clone()).collect(),
            on_fail: system.on_fail.clone(),
            rollback,
        }
    }
}

/// Puts canaries, and the instances found in Kubernetes, in place of the file's addresses.
fn current_system(
    context: &Context,
    system: &System,
    canaries: &[String],
) -> Result<Option<System>, Error> {
    let mut found = context.watches.lock().instances(&system.name);
    for name in canaries {
        let canary = system.components.get(name).and_then(|component| component.canary.clone());
        let address = canary.ok_or_else(|| Error::BadRequest(format!("{name} has no `canary`")))?;
        found.insert(name.clone(), vec![Instance { node: None, address }]);
    }
    if found.is_empty() {
        return Ok(None);
    }
    let mut definition = Definition::clone(system);
    for (name, instances) in found {
        let Some(component) = definition.components.get_mut(&name) else { continue };
        let declared: Vec<Address> = component.instances().map(|(_, at)| at.clone()).collect();
        if !canaries.contains(&name) && component.host.is_none() {
            component.host = declared.first().and_then(Address::host_name);
        }
        component.also_at.extend(declared);
        (component.address, component.listed_instances) = (None, instances);
    }
    System::new(definition).map(Some).map_err(|problems| {
        Error::BadRequest(problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    })
}
