//! What a pod's status says of its containers.

use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{Owner, items};
use crate::Condition;

/// A restarted container counts as sound once it has run for so many seconds.
const STABLE_AFTER: i64 = 10;
/// The reasons for waiting that more time does not mend. A failed pull may be the registry's fault.
const BROKEN: [&str; 6] = [
    "CrashLoopBackOff",
    "RunContainerError",
    "CreateContainerError",
    "CreateContainerConfigError",
    "InvalidImageName",
    "ErrImageNeverPull",
];

pub(crate) struct Pod {
    pub uid: String,
    pub owner: Option<Owner>,
    /// Names the template that a StatefulSet or DaemonSet made it from.
    pub revision: Option<String>,
    pub is_terminating: bool,
    pub is_ready: bool,
    /// It has ended for good, as after an eviction.
    pub has_ended: bool,
    pub containers: Vec<Container>,
}

/// Times are in seconds since 1970.
pub(crate) struct Container {
    pub name: String,
    pub restarts: u64,
    pub has_started: bool,
    pub started_at: Option<i64>,
    state: State,
}

enum State {
    Sound,
    Broken(String),
    /// It is ready, and last ended at this time.
    Restarted(i64),
    /// It runs, and its readiness probe has been due since this time.
    Unready(i64),
}

fn seconds(time: &Value) -> Option<i64> {
    time.as_str()?.parse::<Timestamp>().ok().map(Timestamp::as_second)
}

impl Pod {
    pub(super) fn of(object: &DynamicObject) -> Self {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let mut containers = Vec::new();
        for (specs, statuses) in
            [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")]
        {
            containers.extend(items(&spec[specs]).map(|declared| {
                let own = items(&status[statuses]).find(|own| own["name"] == declared["name"]);
                // An init container with a restart policy is a sidecar.
                let ends = specs == "initContainers" && declared["restartPolicy"] != "Always";
                let mut container = Container::of(declared, own.unwrap_or(&Value::Null), ends);
                container.has_started |= own.is_none() && status["phase"] == "Running";
                container
            }));
        }
        let labels = ["pod-template-generation", "controller-revision-hash"];
        Self {
            uid: object.uid().unwrap_or_default(),
            owner: Owner::of(object),
            revision: labels.iter().find_map(|label| object.labels().get(*label)).cloned(),
            is_terminating: object.metadata.deletion_timestamp.is_some(),
            is_ready: items(&status["conditions"])
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            has_ended: status["phase"] == "Succeeded" || status["phase"] == "Failed",
            containers,
        }
    }
}

impl Container {
    /// `ends` says that it is meant to exit.
    fn of(spec: &Value, status: &Value, ends: bool) -> Self {
        let (now, last) = (&status["state"], &status["lastState"]["terminated"]);
        let started_at =
            seconds(&now["running"]["startedAt"]).or(seconds(&now["terminated"]["startedAt"]));
        let exited = |how: &Value| {
            let reason = how["reason"].as_str().unwrap_or("Error");
            format!("exited with code {} ({reason})", how["exitCode"])
        };
        let waits_for = now["waiting"]["reason"].as_str();
        let state = if let Some(reason) = waits_for.filter(|reason| BROKEN.contains(reason)) {
            State::Broken(match last.is_object() {
                true => format!("{} and is in {reason}", exited(last)),
                false => format!("cannot start ({reason})"),
            })
        } else if now["terminated"].is_object() && !(ends && now["terminated"]["exitCode"] == 0) {
            State::Broken(exited(&now["terminated"]))
        } else if ends || !now["running"].is_object() {
            State::Sound
        } else if status["ready"] == true {
            seconds(&last["finishedAt"]).map_or(State::Sound, State::Restarted)
        } else if last.is_object() {
            State::Broken(format!("{} and has not been ready since", exited(last)))
        } else if status["started"] == true {
            let delay = spec["readinessProbe"]["initialDelaySeconds"].as_i64().unwrap_or(0);
            State::Unready(started_at.unwrap_or_default().saturating_add(delay))
        } else {
            // Its startup probe has yet to pass, and the kubelet restarts it if that takes too long.
            State::Sound
        };
        Self {
            name: spec["name"].as_str().unwrap_or_default().into(),
            restarts: status["restartCount"].as_u64().unwrap_or(0),
            has_started: now["running"].is_object()
                || now["terminated"].is_object()
                || last.is_object(),
            started_at,
            state,
        }
    }

    pub fn fault(&self, now: i64) -> Option<(Condition, &str)> {
        match &self.state {
            State::Broken(why) => Some((Condition::Crashed, why)),
            State::Restarted(at) if now.saturating_sub(*at) < STABLE_AFTER => {
                Some((Condition::Restarted, "was restarted a moment ago"))
            }
            State::Unready(since) if now >= *since => {
                Some((Condition::Down, "fails its readiness probe"))
            }
            State::Sound | State::Restarted(_) | State::Unready(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_slow_start_is_no_fault_and_a_crash_is() {
        let fault = |status: Value, ends: bool, now: i64| {
            let spec = json!({ "readinessProbe": { "initialDelaySeconds": 30 } });
            Container::of(&spec, &status, ends).fault(now).map(|(condition, _)| condition)
        };
        let waiting = |reason: &str| json!({ "state": { "waiting": { "reason": reason } } });
        assert_eq!(fault(waiting("CrashLoopBackOff"), false, 0), Some(Condition::Crashed));
        assert_eq!(fault(waiting("ImagePullBackOff"), false, 0), None);

        let exited = |code: u8| json!({ "state": { "terminated": { "exitCode": code } } });
        assert_eq!(fault(exited(0), true, 0), None);
        assert_eq!(fault(exited(1), true, 0), Some(Condition::Crashed));
        assert_eq!(fault(exited(0), false, 0), Some(Condition::Crashed));

        let running = json!({ "running": { "startedAt": "1970-01-01T00:00:00Z" } });
        let unready = |started: bool| json!({ "state": running, "started": started });
        assert_eq!(fault(unready(false), false, 99), None);
        assert_eq!(
            [29, 30].map(|now| fault(unready(true), false, now)),
            [None, Some(Condition::Down)]
        );

        let last = json!({ "terminated": { "exitCode": 1, "finishedAt": "1970-01-01T00:00:00Z" } });
        let again = json!({ "state": running, "lastState": last, "ready": true });
        assert_eq!(
            [9, 10].map(|now| fault(again.clone(), false, now)),
            [Some(Condition::Restarted), None]
        );
    }
}
