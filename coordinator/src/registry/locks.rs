//! Which live components the running tests of all runs are using, and how.

use std::{collections::HashMap, sync::Arc};

use insitu_model::{LockMode, PlannedTest, System, Technique};

/// Tests are load too. However much room the nodes have, one component meets only this many at once.
const TESTS_PER_COMPONENT: u32 = 16;

/// What one test uses.
#[derive(Clone, Default)]
pub(super) struct Claim {
    system: String,
    locks: Arc<insitu_model::Locks>,
    /// The live component that it enters.
    entered: Option<String>,
}

impl Claim {
    pub fn of(system: &System, test: &PlannedTest) -> Self {
        let first = system.test(&test.name).and_then(|test| test.covers.first());
        let entered = first.filter(|name| test.isolation.get(name) != Some(&Technique::Duplicate));
        Self { system: system.name.clone(), locks: test.locks.clone(), entered: entered.cloned() }
    }

    /// Whether it writes where no gate's lease would stop it.
    pub fn writes_without_lease(&self) -> bool {
        self.locks.values().any(|mode| *mode == LockMode::Write)
    }
}

#[derive(Default)]
struct Users {
    by_mode: [u32; 3],
    entering: u32,
}

/// By system, then by component.
#[derive(Default)]
pub(super) struct Locks(HashMap<String, HashMap<String, Users>>);

impl Locks {
    pub fn admits(&self, claim: &Claim) -> bool {
        let Some(components) = self.0.get(&claim.system) else { return true };
        let is_excluded = |(component, wanted): (&String, &LockMode)| {
            let in_use = |mode: LockMode| {
                components.get(component).is_some_and(|users| users.by_mode[mode as usize] > 0)
            };
            LockMode::ALL.into_iter().any(|mode| wanted.excludes(mode) && in_use(mode))
        };
        let entering = claim
            .entered
            .as_ref()
            .and_then(|name| components.get(name))
            .map_or(0, |users| users.entering);
        entering < TESTS_PER_COMPONENT && !claim.locks.iter().any(is_excluded)
    }

    pub fn take(&mut self, claim: &Claim) {
        self.count(claim, 1);
    }

    pub fn release(&mut self, claim: &Claim) {
        self.count(claim, -1);
    }

    fn count(&mut self, claim: &Claim, change: i32) {
        let components = self.0.entry(claim.system.clone()).or_default();
        let apply = |count: &mut u32| *count = count.saturating_add_signed(change);
        for (component, &mode) in claim.locks.iter() {
            apply(&mut components.entry(component.clone()).or_default().by_mode[mode as usize]);
        }
        if let Some(entered) = &claim.entered {
            apply(&mut components.entry(entered.clone()).or_default().entering);
        }
    }
}
