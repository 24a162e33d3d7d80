//! What keeps a copy or a test's program away from the live system.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The ability of a node that can confine programs in some way.
pub const SEALED_PROGRAMS: &str = "sealed-programs";
/// The ability of a node that can make namespaces.
pub const TWINS: &str = "twins";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum SealKind {
    /// It has a network, processes and a view of the files of its own.
    Namespaces,
    /// It can write only in its own folder, and connect only to its peers.
    Landlock,
    /// Nothing confines it, as the system file allows.
    Unconfined,
}

impl SealKind {
    pub fn abilities(self) -> &'static [&'static str] {
        match self {
            Self::Namespaces => &[SEALED_PROGRAMS, TWINS],
            Self::Landlock => &[SEALED_PROGRAMS],
            Self::Unconfined => &[],
        }
    }

    pub fn of_node(abilities: &[String]) -> Self {
        let has_all =
            |kind: &Self| kind.abilities().iter().all(|it| abilities.iter().any(|has| has == it));
        [Self::Namespaces, Self::Landlock].into_iter().find(has_all).unwrap_or(Self::Unconfined)
    }

    /// What to do about a node that lacks this ability, if it is one of the seal's. It follows the node's name.
    pub fn remedy(ability: &str) -> Option<&'static str> {
        match ability {
            SEALED_PROGRAMS => Some(
                "allows neither namespaces nor Landlock, so nothing would keep a program from the live system: \
                 allow one of them, or accept that with `unconfined: true` in the `duplicate` or the test",
            ),
            TWINS => Some(
                "does not let its agent make namespaces, which a twin needs: allow user namespaces, run the \
                 agent as root, or give the `duplicate` a `command`",
            ),
            _ => None,
        }
    }
}
