//! The systems that the coordinator knows, and planning and running them without a file.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use insitu_model::{Mark, MarkKind, RunId, Selection, System, suggest};
use insitu_planner::Snapshot;
use insitu_proto::v1;
use parking_lot::Mutex;

use crate::{Coordinator, Error, access::Caller, run};

const MOST_CACHED: usize = 128;

/// One definition of a system.
#[derive(Clone)]
pub(crate) struct Known {
    pub hash: String,
    pub system: Arc<System>,
    wire: Arc<v1::Submission>,
}

/// By hash. A live page asks each second, and reading a large system takes many milliseconds.
#[derive(Default)]
pub(crate) struct Definitions(Mutex<HashMap<String, Known>>);

impl Definitions {
    fn get(&self, hash: &str) -> Option<Known> {
        self.0.lock().get(hash).cloned()
    }

    fn add(&self, hash: String, system: Arc<System>, wire: v1::Submission) -> Known {
        let known = Known { hash, system, wire: Arc::new(wire) };
        let mut cached = self.0.lock();
        if cached.len() >= MOST_CACHED {
            cached.clear();
        }
        cached.insert(known.hash.clone(), known.clone());
        known
    }
}

impl Coordinator {
    pub(crate) async fn system_names(&self) -> Result<Vec<String>, Error> {
        let have_run = self.store.systems().await?.into_iter().map(|(name, _)| name);
        let applied = self.applied_systems().into_iter().map(|applied| applied.system.name.clone());
        Ok(have_run.chain(applied).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub(crate) async fn definition(&self, hash: &str) -> Result<Known, Error> {
        if let Some(known) = self.definitions.get(hash) {
            return Ok(known);
        }
        let wire = self.store.definition(hash).await?;
        Ok(self.definitions.add(hash.into(), serde_json::from_slice(&wire.system_json)?, wire))
    }

    /// As it was last applied, or else as it last ran.
    pub(crate) async fn system(&self, name: &str) -> Result<Known, Error> {
        if let Some(applied) = self.applied(name) {
            let hash = applied.hash.clone();
            let cached = self.definitions.get(&hash);
            let add = || self.definitions.add(hash, applied.system.clone(), applied.wire.clone());
            return Ok(cached.unwrap_or_else(add));
        }
        let systems = self.store.systems().await?;
        match systems.iter().find(|(known, _)| known == name) {
            Some((_, hash)) => self.definition(hash).await,
            None => {
                let remedy = suggest(name, self.system_names().await?.iter().map(String::as_str));
                Err(Error::NotFound(format!("no system is named `{name}`; {remedy}")))
            }
        }
    }

    /// Those whose stored definition this version of insitu can read.
    pub(crate) async fn all_systems(&self) -> Result<Vec<Arc<System>>, Error> {
        let mut systems = Vec::new();
        for name in self.system_names().await? {
            systems.extend(self.system(&name).await.map(|known| known.system));
        }
        Ok(systems)
    }

    /// Refuses a name that no system and no gate has.
    pub(crate) async fn check_component(&self, name: &str) -> Result<(), Error> {
        let (systems, nodes) = (self.all_systems().await?, self.list_nodes());
        let gated = nodes.iter().flat_map(|node| &node.gates).map(|gate| &gate.component);
        let declared = systems.iter().flat_map(|system| system.components.keys());
        let known: BTreeSet<&str> = declared.chain(gated).map(String::as_str).collect();
        if known.contains(name) {
            return Ok(());
        }
        Err(Error::NotFound(format!("no component is named `{name}`; {}", suggest(name, known))))
    }

    pub(crate) async fn start_known(
        self: &Arc<Self>,
        known: &Known,
        selection: &Selection,
        caller: &Caller,
    ) -> Result<RunId, Error> {
        let selection_json = serde_json::to_vec(selection)?;
        let wire = v1::Submission { selection_json, ..v1::Submission::clone(&known.wire) };
        tracing::info!(system = known.system.name, by = caller.name, "a run was asked for");
        tokio::spawn(run::start(self.clone(), wire, None)).await?
    }

    /// Runs the tests that did not pass, as the system defines them now.
    pub(crate) async fn rerun(self: &Arc<Self>, id: &str, caller: &Caller) -> Result<RunId, Error> {
        let run = self.get_run(id).await?;
        let known = self.system(&run.system).await?;
        let names = insitu_console::run::unpassed(&run).map(|test| test.name.clone());
        let tests: BTreeSet<_> = names.filter(|name| known.system.test(name).is_some()).collect();
        if run.verdict.is_none() || tests.is_empty() {
            return Err(Error::Conflict(format!(
                "run {id} has not ended with a test to run again"
            )));
        }
        let selection = Selection { tests: tests.into_iter().collect(), ..Selection::default() };
        self.start_known(&known, &selection, caller).await
    }
}

/// The stored marks that still stand, and those that only a gate knows of.
pub(crate) fn standing_marks(system: &System, snapshot: &Snapshot) -> Vec<Mark> {
    let mut marks: Vec<_> =
        snapshot.marks.iter().filter(|mark| mark.stands_in(system)).cloned().collect();
    for gate in snapshot.nodes.iter().flat_map(|node| &node.gates) {
        let is_known = |mark: &Mark| mark.component == gate.component && mark.hop_end().is_none();
        if let Some(reason) = gate.dirty.clone()
            && system.components.contains_key(&gate.component)
            && !marks.iter().any(is_known)
        {
            marks
                .push(Mark { component: gate.component.clone(), kind: MarkKind::Dirty { reason } });
        }
    }
    marks
}
