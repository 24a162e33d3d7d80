//! Sums up the containers of one watch.

use bollard::models::{
    ContainerInspectResponse, ContainerState, ContainerStateStatusEnum, HealthStatusEnum,
};
use insitu_proto::v1::Unready;

use super::{digest::Digests, history::History};

pub(super) struct Container {
    id: String,
    /// Seconds since 1970.
    created: i64,
    state: ContainerState,
    digests: Digests,
}

pub(super) struct Survey {
    pub parts: Vec<(String, String)>,
    pub unready: Option<Unready>,
    /// This may change without an event.
    pub needs_recheck: bool,
}

fn pending(why: impl Into<String>) -> Unready {
    Unready { why: why.into(), ..Unready::default() }
}

fn down(why: impl Into<String>) -> Unready {
    Unready { is_down: true, ..pending(why) }
}

impl Container {
    pub fn new(inspected: ContainerInspectResponse, created: i64) -> Self {
        let digests = Digests::of(&inspected);
        let (id, state) = (inspected.id.unwrap_or_default(), inspected.state.unwrap_or_default());
        Self { id, created, state, digests }
    }

    fn runs(&self) -> bool {
        self.state.running == Some(true)
    }

    fn start_error(&self) -> Option<&str> {
        self.state.error.as_deref().filter(|error| !error.is_empty())
    }

    fn awaits_start(&self) -> bool {
        self.state.status == Some(ContainerStateStatusEnum::CREATED) && self.start_error().is_none()
    }

    fn unready(&self, history: &History) -> Option<Unready> {
        let (state, code) = (&self.state, self.state.exit_code.unwrap_or_default());
        Some(match state.health.as_ref().and_then(|health| health.status) {
            _ if !self.runs() => down(match self.start_error() {
                Some(error) => format!("its container could not start: {error}"),
                None if state.oom_killed == Some(true) => "its container ran out of memory".into(),
                None => format!("its container exited with code {code}"),
            }),
            _ if state.restarting == Some(true) => {
                down(format!("its container exits with code {code} and restarts in a loop"))
            }
            _ if state.paused == Some(true) => pending("its container is paused"),
            Some(HealthStatusEnum::UNHEALTHY) => down("its container is unhealthy"),
            Some(HealthStatusEnum::STARTING) => pending("its container is starting"),
            _ if history.has_just_restarted(&self.id) => {
                pending("its container exited and was restarted a moment ago")
            }
            _ => return None,
        })
    }
}

/// `containers` are in the engine's order, the newest first.
pub(super) fn survey(containers: &[Container], history: &mut History) -> Survey {
    let mut counted: Vec<_> = containers.iter().filter(|it| it.runs()).collect();
    let newest = counted.iter().map(|it| it.created).max();
    history.newest_running = newest.unwrap_or(history.newest_running);
    // Stopped containers stay around, so only the newest can be the deployment.
    let is_failure = |it: &&Container| match newest {
        None => it.created >= history.newest_running,
        Some(_) => {
            history.has_exited(&it.id) || it.start_error().is_some() && history.is_new(&it.id)
        }
    };
    let latest = containers.iter().find(|it| !it.awaits_start());
    counted.extend(latest.filter(|it| !it.runs()).filter(is_failure));

    let digests: Vec<_> = counted.iter().map(|it| it.digests.clone()).collect();
    let mut unready =
        counted.iter().filter_map(|it| it.unready(history)).max_by_key(|it| it.is_down);
    if counted.is_empty() {
        unready = Some(match history.crash_code() {
            Some(code) => down(format!("its container exited with code {code} and was removed")),
            None => pending("no container of it runs"),
        });
    } else if unready.is_none() {
        history.forget_crash();
        if digests.windows(2).any(|pair| !pair[0].is_same_release(&pair[1])) {
            unready = Some(pending("old and new containers run side by side"));
        }
    }
    let cannot_start = |it: &&Container| it.start_error().is_some() && history.is_new(&it.id);
    let has_crashed = history.crash_code().is_some() || counted.iter().any(cannot_start);
    Survey {
        parts: if digests.is_empty() { Vec::new() } else { Digests::parts(&digests).into() },
        unready: unready.map(|unready| Unready { has_crashed, ..unready }),
        needs_recheck: containers.iter().any(|it| {
            history.has_just_restarted(&it.id) || it.awaits_start() && history.is_new(&it.id)
        }),
    }
}
