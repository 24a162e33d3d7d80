//! Finds a workload's pods, and what is wrong with them.

use crate::{
    Condition, Kind, Obstacle, Target,
    objects::{Kinds, Object, Pod, Workload},
};

/// By name. Pods that have ended, or that terminate and no longer serve, are left out.
#[derive(Default)]
pub(crate) struct Pods<'a> {
    /// Those with the workload's present template.
    pub current: Vec<(&'a String, &'a Pod)>,
    pub old: Vec<(&'a String, &'a Pod)>,
}

impl<'a> Pods<'a> {
    /// Absent if the credentials do not allow finding them.
    pub fn of(target: &Target, workload: &Workload, kinds: &Kinds<'a>) -> Option<Self> {
        let replica_sets = match target.kind {
            Kind::Deployment => Some(*kinds.get(&Kind::ReplicaSet)?),
            _ => None,
        };
        let mut pods = Self::default();
        for (name, object) in *kinds.get(&Kind::Pod)? {
            let Object::Pod(pod) = object else { continue };
            let parent = replica_sets.zip(pod.owner.as_ref());
            let (owner, revision) = match parent.and_then(|(all, owner)| all.get(&owner.name)) {
                Some(Object::ReplicaSet { owner, revision }) => (owner, revision),
                _ => (&pod.owner, &pod.revision),
            };
            let is_own = owner.as_ref().is_some_and(|owner| owner.uid == workload.uid);
            if is_own && !pod.has_ended && (pod.is_ready || !pod.is_terminating) {
                let is_current = workload.revision.is_none() || *revision == workload.revision;
                if is_current { &mut pods.current } else { &mut pods.old }.push((name, pod));
            }
        }
        Some(pods)
    }

    /// A controller's counts leave out terminating pods, and do not tell a crash from a slow start.
    pub fn obstacles(&self, now: i64) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        for (name, _) in self.old.iter().filter(|(_, pod)| pod.is_terminating) {
            obstacles.push(Obstacle::pending(format!(
                "the old pod {name} is terminating and still serves"
            )));
        }
        for (name, pod) in self.current.iter().filter(|(_, pod)| !pod.is_terminating) {
            let faults = pod.containers.iter().filter_map(|it| Some((&it.name, it.fault(now)?)));
            let worst = faults.max_by_key(|(_, (condition, _))| *condition == Condition::Crashed);
            obstacles.extend(worst.map(|(container, (condition, why))| Obstacle {
                pod: Some((*name).clone()),
                why: format!("the container {container} of pod {name} {why}"),
                condition,
            }));
        }
        obstacles
    }
}
