//! What runs and gates have found that someone must look at.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Definition;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub component: String,
    #[serde(flatten)]
    pub kind: MarkKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum MarkKind {
    /// Test data may be in the component's state.
    Dirty { reason: String },
    /// The component did not pass the tag on to `to` while the two had these versions.
    LostTag {
        to: String,
        versions: [Option<String>; 2],
        #[serde(default, skip_serializing_if = "crate::step::is_default")]
        loss: Loss,
    },
    /// The component's gate refuses the requests of a writing test that is not registered there.
    /// It bars no test.
    LateTag {
        /// The callers that had the tag, if the gate knows them.
        from: Vec<String>,
        /// An operator has had the gate acknowledge and drop them instead.
        #[serde(default)]
        is_dropped: bool,
    },
    /// The component was seen to connect to `to`. It stands while the file leaves that out.
    UndeclaredCall { to: String },
}

/// What showed that a tag was lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// The test's write got to the live component.
    #[default]
    Leaked,
    /// A gate found the token in an untagged request, and stopped it.
    Stopped,
    /// This test's write may have been among the business writes. Other tests may go on.
    SuspectedOf(String),
}

impl Mark {
    pub fn lost_tag(system: &Definition, from: &str, to: &str, loss: Loss) -> Self {
        let versions = versions(system, from, to);
        Self { component: from.into(), kind: MarkKind::LostTag { to: to.into(), versions, loss } }
    }

    /// A lost tag is tried again once either end of the hop has another version.
    pub fn stands_in(&self, system: &Definition) -> bool {
        match &self.kind {
            MarkKind::Dirty { .. } | MarkKind::LateTag { .. } => true,
            MarkKind::UndeclaredCall { to } => system.leaves_out(&self.component, to),
            MarkKind::LostTag { to, versions: then, .. } => {
                *then == versions(system, &self.component, to)
            }
        }
    }

    /// The far end of a lost tag's hop, or of an undeclared call.
    pub fn hop_end(&self) -> Option<&str> {
        match &self.kind {
            MarkKind::Dirty { .. } | MarkKind::LateTag { .. } => None,
            MarkKind::LostTag { to, .. } | MarkKind::UndeclaredCall { to } => Some(to),
        }
    }

    /// The caller and the callee.
    pub fn undeclared_call(&self) -> Option<(&str, &str)> {
        match &self.kind {
            MarkKind::UndeclaredCall { to } => Some((&self.component, to)),
            _ => None,
        }
    }

    /// The one test that it bars, if it does not bar all that write there.
    pub fn suspected_test(&self) -> Option<&str> {
        match &self.kind {
            MarkKind::LostTag { loss: Loss::SuspectedOf(test), .. } => Some(test),
            _ => None,
        }
    }

    /// It only tells what an operator has chosen.
    pub fn is_settled(&self) -> bool {
        matches!(self.kind, MarkKind::LateTag { is_dropped: true, .. })
    }

    /// Whether `insitu clear` with this name lifts it.
    pub fn concerns(&self, name: &str) -> bool {
        self.component == name
            || self.hop_end() == Some(name)
            || matches!(&self.kind, MarkKind::LateTag { from, .. } if from.iter().any(|it| it == name))
    }
}

fn versions(system: &Definition, from: &str, to: &str) -> [Option<String>; 2] {
    [from, to].map(|name| system.components.get(name).and_then(|it| it.version.clone()))
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let component = &self.component;
        match &self.kind {
            MarkKind::Dirty { reason } => write!(
                f,
                "{component} is dirty ({reason}): remove any test data from it, then run `insitu clear {component}`"
            ),
            MarkKind::LostTag { to, loss: Loss::SuspectedOf(test), .. } => write!(
                f,
                "the tag may have been lost on the call {component} → {to}: {to} saw none of the traffic of {test}, \
                 but untagged writes meanwhile. Put `{{{{ test.token }}}}` in the test's data, so that the gate \
                 can tell them apart, then run `insitu clear {component}`"
            ),
            MarkKind::LostTag { to, loss, .. } => {
                write!(f, "the tag was lost on the call {component} → {to}, ")?;
                match loss {
                    Loss::Stopped => {
                        write!(f, "where the gate of {to} stopped the test's untagged request")
                    }
                    _ => write!(f, "so a test write may have reached the live {to}"),
                }?;
                write!(
                    f,
                    ": make {component} pass the tag on, then change its version or run `insitu clear {component}`"
                )
            }
            MarkKind::UndeclaredCall { to } => write!(
                f,
                "{component} was seen to call {to}, which the file leaves out: add `calls: [{to}]` to {component}, or \
                 list {to} under its `reads` or `stores`. If it no longer does, run `insitu clear {component}`"
            ),
            MarkKind::LateTag { is_dropped: true, .. } => write!(
                f,
                "the gate of {component} acknowledges and drops the requests of a test that has ended. If they \
                 are business requests that kept the tag, `insitu clear {component} --as-business` lets them through"
            ),
            MarkKind::LateTag { from, .. } => {
                let hops: Vec<_> = from.iter().map(|it| format!("{it} → {component}")).collect();
                match hops.join(" or ") {
                    hops if hops.is_empty() => write!(
                        f,
                        "the gate of {component} refuses a test that is not registered there"
                    ),
                    hops => write!(
                        f,
                        "a test has ended, but its requests still come on the call {hops}, and are refused"
                    ),
                }?;
                write!(
                    f,
                    ". If a queue is stuck on them, `insitu clear {component}` acknowledges and drops them. If they are \
                     business requests that kept the tag, `insitu clear {component} --as-business` lets them through"
                )
            }
        }
    }
}
