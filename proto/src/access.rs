//! The values of the Access service. Times are in milliseconds since 1970.

use std::{fmt, str::FromStr};

use insitu_model::Period;
use serde::{Deserialize, Serialize};

use crate::Pin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Trigger,
    Operator,
    Admin,
    /// May only ask for a node's first certificate.
    Join,
    /// An agent with a certificate. No token has this role.
    Node,
}

impl Role {
    /// Each may do all that the one before it may.
    pub const OF_CLIENTS: [Self; 4] = [Self::Viewer, Self::Trigger, Self::Operator, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Trigger => "trigger",
            Self::Operator => "operator",
            Self::Admin => "admin",
            Self::Join => "join",
            Self::Node => "node",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found =
            Self::OF_CLIENTS.into_iter().find(|role| role.name().eq_ignore_ascii_case(text));
        found.ok_or("a role is viewer, trigger, operator or admin")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenTerms {
    pub name: String,
    pub role: Role,
    pub lifetime: Option<Period>,
    /// Of a join token: the one node that may use it.
    pub node: Option<String>,
    /// Of a join token: it may take over a node that has joined already.
    pub replaces: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenStatus {
    #[serde(flatten)]
    pub terms: TokenTerms,
    pub created_by: String,
    pub created_at: u64,
    pub expires_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuthorityStatus {
    pub current: Pin,
    /// Present during a rotation.
    pub previous: Option<Pin>,
    /// Those that still depend on the previous one.
    pub nodes: Vec<String>,
    pub tokens: Vec<String>,
}

/// A node that has joined, or was revoked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberStatus {
    pub node: String,
    pub joined_at: Option<u64>,
    /// The name of the join token.
    pub joined_with: Option<String>,
    /// Of its latest certificate.
    pub expires_at: Option<u64>,
    pub revoked_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// Of the token or the node. The coordinator has verified this.
    pub name: String,
    pub role: Role,
    /// Whom the client says that it acts for. Nobody has verified this.
    pub user: Option<String>,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{} ({user})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: u64,
    pub by: Identity,
    /// The client's IP address. Absent in embedded mode.
    pub from: Option<String>,
    pub action: String,
    pub subject: Option<String>,
    /// `done`, `denied`, `interrupted`, or what the client was told instead.
    pub outcome: String,
}
