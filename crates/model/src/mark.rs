//! What earlier runs found that makes writing tests unsafe until someone looks.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Definition;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub component: String,
    #[serde(flatten)]
    pub kind: MarkKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum MarkKind {
    /// A restore did not finish, so test data may be in the component's state.
    Dirty { reason: String },
    /// The component did not pass the tag on to `to` while the two had these versions.
    LostTag { to: String, versions: [Option<String>; 2] },
}

impl Mark {
    pub fn lost_tag(system: &Definition, from: &str, to: &str) -> Self {
        let versions =
            [from, to].map(|name| system.components.get(name).and_then(|c| c.version.clone()));
        Self { component: from.into(), kind: MarkKind::LostTag { to: to.into(), versions } }
    }

    /// A lost tag is tried again once either end of the hop has another version.
    pub fn stands_in(&self, system: &Definition) -> bool {
        match &self.kind {
            MarkKind::Dirty { .. } => true,
            MarkKind::LostTag { to, .. } => *self == Self::lost_tag(system, &self.component, to),
        }
    }

    /// The far end of a lost tag's hop.
    pub fn hop_end(&self) -> Option<&str> {
        match &self.kind {
            MarkKind::Dirty { .. } => None,
            MarkKind::LostTag { to, .. } => Some(to),
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let component = &self.component;
        match &self.kind {
            MarkKind::Dirty { reason } => write!(
                f,
                "{component} is dirty ({reason}): remove any test data from it, then run `insitu clear {component}`"
            ),
            MarkKind::LostTag { to, .. } => write!(
                f,
                "the tag was lost on the hop {component} → {to}, so a test write may have reached the live {to}: \
                 make {component} pass the tag on, then change its version or run `insitu clear {component}`"
            ),
        }
    }
}
