//! Judging a component by its business traffic.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Checker, Component, Invalid, PathPattern, Period, RunId, Template, step::Shorthand};

const LONGEST: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Observe {
    /// How long its gate watches business traffic.
    #[serde(rename = "for")]
    pub duration: Period,
    /// Routes such as `/users/{name}`, for the paths whose ids are not found by themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<PathPattern>,
}

impl Shorthand for Observe {
    const AS_TYPED: bool = true;

    fn expand(text: Template) -> Result<Self, Invalid> {
        let text = text.render(|name| Ok::<_, Invalid>(format!("{{{{ {name} }}}}")))?;
        Ok(Self { duration: text.parse()?, routes: Vec::new() })
    }
}

impl Observe {
    pub(crate) fn validate(&self, component: &Component, checker: &mut Checker) {
        check_duration(self.duration, checker);
        check_has_gates(component, checker);
        checker.each("routes", &self.routes, |route, checker| {
            if route.has_key() || route.has_query() {
                checker.report("a route has no key and no query", "write one like /users/{name}");
            }
        });
    }
}

pub(crate) fn check_duration(duration: Period, checker: &mut Checker) {
    if duration.is_zero() || *duration > LONGEST {
        checker
            .report(format!("{duration} is out of range"), "use a time of up to 1h, such as 30s");
    }
}

pub(crate) fn check_has_gates(component: &Component, checker: &mut Checker) {
    if component.instances().any(|(_, address)| !address.is_http())
        || component.first_address().is_none() && component.watch.kubernetes.is_none()
    {
        checker.report(
            "traffic is seen at a gate, and a gate speaks only HTTP and gRPC",
            "give the component its gate's `address`",
        );
    }
}

/// A look at business traffic, which follows a run's tests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedObservation {
    pub kind: ObservationKind,
    /// Of the component, or of the monitor.
    pub name: String,
    pub covers: Vec<String>,
    /// The components that count as untested unless it passes.
    pub relied_on_by: Vec<String>,
    pub duration: Period,
    /// The run whose traffic it is compared with. Without one, `observe` cannot pass.
    pub baseline: Option<RunId>,
    /// Why it cannot take place.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ObservationKind {
    Observe,
    Monitor,
}

impl PlannedObservation {
    /// The name of its result.
    pub fn label(&self) -> String {
        match self.kind {
            ObservationKind::Observe => format!("observe {}", self.name),
            ObservationKind::Monitor => format!("monitor {}", self.name),
        }
    }
}
