//! The parts behind the interfaces, and the actions that involve more than one of them.

use std::{collections::BTreeSet, sync::Arc};

use insitu_model::{Mark, MarkKind, NodeStatus, Plan, RunId, Selection, System, suggest};
use insitu_proto::v1;
use insitu_state::Home;
use insitu_store::{Planned, Store};

use crate::{
    Error, Policy,
    access::{Access, Caller},
    catalog::{Catalog, Known},
    files::TestFiles,
    history::RunHistory,
    registry::Registry,
    scheduler::{self, Origin, Scheduler},
    triggers::{self, Triggers},
};

pub(crate) struct Api {
    pub store: Arc<Store>,
    pub files: TestFiles,
    pub access: Arc<Access>,
    pub registry: Arc<Registry>,
    pub scheduler: Scheduler,
    pub triggers: Triggers,
    pub history: Arc<RunHistory>,
    pub catalog: Catalog,
}

pub(super) fn run_id(text: &str) -> Result<RunId, Error> {
    text.parse()
        .map_err(|_| Error::NotFound(format!("there is no run {text}; `insitu runs` lists them")))
}

impl Api {
    pub fn wire(
        home: &Home,
        store: Store,
        registry: Registry,
        policy: Policy,
        scheduler: scheduler::Settings,
        triggers: triggers::Settings,
    ) -> Result<Arc<Self>, Error> {
        let (store, registry) = (Arc::new(store), Arc::new(registry));
        let scheduler = Scheduler::new(home.clone(), store.clone(), registry.clone(), scheduler);
        let triggers = Triggers::new(store.clone(), registry.clone(), scheduler.clone(), triggers);
        Ok(Arc::new(Self {
            files: TestFiles::new(home.files()?, store.clone()),
            access: Access::new(home.clone(), store.clone(), policy),
            history: RunHistory::new(store.clone(), scheduler.clone()),
            catalog: Catalog::new(store.clone(), triggers.inbox().clone()),
            store,
            registry,
            scheduler,
            triggers,
        }))
    }

    pub(super) async fn plan_of(&self, run: RunId) -> Result<Plan, Error> {
        Ok(self.planned(run).await?.plan)
    }

    /// A plan that release 0.1.0 stored has no details, and may still wait for a reviewer.
    pub(super) async fn planned(&self, run: RunId) -> Result<Planned, Error> {
        let mut planned = self.store.planned(run).await?;
        if planned.plan.details.is_empty() && !planned.plan.tests.is_empty() {
            let system = self.catalog.definition(&planned.definition).await?.system;
            planned.plan.details = insitu_planner::details(&system, &planned.plan);
        }
        Ok(planned)
    }

    pub(super) async fn start(
        &self,
        known: &Known,
        selection: &Selection,
        caller: &Caller,
    ) -> Result<RunId, Error> {
        let selection_json = serde_json::to_vec(selection)?;
        let wire = v1::Submission { selection_json, ..v1::Submission::clone(&known.wire) };
        tracing::info!(system = known.system.name, by = caller.name, "a run was asked for");
        self.scheduler.start(wire, Origin::default()).await
    }

    /// Runs the tests that did not pass, as the system defines them now.
    pub(super) async fn rerun(&self, id: RunId, caller: &Caller) -> Result<RunId, Error> {
        let run = self.scheduler.run(id).await?;
        let known = self.catalog.system(&run.system).await?;
        let names = run.unpassed().map(|test| test.name.clone());
        let tests: BTreeSet<_> = names.filter(|name| known.system.test(name).is_some()).collect();
        if run.verdict.is_none() || tests.is_empty() {
            return Err(Error::Conflict(format!(
                "run {id} has not ended with a test to run again"
            )));
        }
        let selection = Selection { tests: tests.into_iter().collect(), ..Selection::default() };
        self.start(&known, &selection, caller).await
    }

    /// Draining ends the node's running tests as `inconc`, and moves those that wait.
    pub(super) async fn drain(
        &self,
        name: &str,
        drained: bool,
        caller: &Caller,
    ) -> Result<NodeStatus, Error> {
        self.registry.known_node(name)?;
        self.store.set_drained(name, drained).await?;
        self.registry.set_drained(name, drained);
        caller.concerns(format_args!("{name}{}", if drained { "" } else { ", undone" }));
        self.registry.known_node(name)
    }

    pub(super) async fn marks(&self, system: &System) -> Result<Vec<Mark>, Error> {
        self.scheduler.planner().marks(system).await
    }

    /// Lifts a component's marks in one system, in the store and at its gates, and returns them.
    pub(super) async fn clear(
        &self,
        system: Option<&str>,
        component: &str,
        as_business: bool,
    ) -> Result<Vec<Mark>, Error> {
        let system = self.system_to_clear(system, component).await?;
        let mut gates = self.registry.gate_marks(system.as_deref());
        gates.retain(|gate| {
            gate.mark.concerns(component) && (as_business || !gate.mark.is_settled())
        });
        for gate in &gates {
            match gate.mark.kind {
                MarkKind::Dirty { .. } => self.registry.clear_gate(&gate.node, &gate.id).await?,
                _ => self.registry.release_late(&gate.node, &gate.id, as_business).await?,
            }
        }
        let mut lifted = match &system {
            Some(system) => self.store.clear(&system.name, component).await?,
            None => Vec::new(),
        };
        // A gate that reopens over unrepaired damage keeps a mark, which its agent has reported by now.
        let mut standing = self.registry.gate_marks(system.as_deref()).into_iter();
        if let Some(MarkKind::Dirty { reason }) = standing.find_map(|now| {
            let was_cleared = gates.iter().any(|it| (&it.node, &it.id) == (&now.node, &now.id));
            (was_cleared && matches!(now.mark.kind, MarkKind::Dirty { .. }))
                .then_some(now.mark.kind)
        }) {
            return Err(Error::Conflict(format!(
                "{component} serves again, but stays dirty: {reason}. Then clear it again"
            )));
        }
        gates.into_iter().for_each(|gate| gate.add_to(&mut lifted));
        Ok(lifted)
    }

    /// Absent if no known system has the component, but a gate has its name.
    async fn system_to_clear(
        &self,
        name: Option<&str>,
        component: &str,
    ) -> Result<Option<Arc<System>>, Error> {
        let systems = self.catalog.all().await?;
        let mut candidates = Vec::new();
        for system in systems.iter().filter(|system| name.is_none_or(|name| name == system.name)) {
            let is_marked = self.marks(system).await?.iter().any(|mark| mark.concerns(component));
            if is_marked || system.components.contains_key(component) {
                candidates.push((is_marked, system.clone()));
            }
        }
        let marked: Vec<_> = candidates
            .iter()
            .filter(|(is_marked, _)| *is_marked)
            .map(|(_, it)| &*it.name)
            .collect();
        if marked.len() > 1 {
            return Err(Error::Conflict(format!(
                "`{component}` has marks in the systems {}; name one",
                marked.join(" and ")
            )));
        }
        if let Some((_, system)) = candidates.iter().max_by_key(|(is_marked, _)| *is_marked) {
            return Ok(Some(system.clone()));
        }
        let declared: BTreeSet<_> =
            systems.iter().flat_map(|system| system.components.keys()).collect();
        let nodes = self.registry.statuses();
        let gated = || nodes.iter().flat_map(|node| &node.gates).map(|gate| &gate.component);
        if gated().any(|name| name == component) && !declared.iter().any(|name| *name == component)
        {
            return Ok(None);
        }
        let known = declared
            .into_iter()
            .chain(gated())
            .map(String::as_str)
            .filter(|name| *name != component);
        let place = name.map(|name| format!(" in the system {name}")).unwrap_or_default();
        Err(Error::NotFound(format!(
            "no component is named `{component}`{place}; {}",
            suggest(component, known)
        )))
    }
}
