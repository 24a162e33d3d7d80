//! Why a test cannot be isolated. Each message names the change that would let it run.

use insitu_model::Mark;

use crate::policy::{Obstacles, start_a_gate};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IsolationError {
    #[error(
        "it covers {0}, but a stub or `never_reaches` ends its traffic before that: remove {0} from `covers`"
    )]
    CoversUnreached(String),
    #[error("{component} must be a copy, because {why}: {obstacle}")]
    NeedsCopy { component: String, why: String, obstacle: &'static str },
    #[error("it writes and can reach {0}, which cannot be isolated: {1}")]
    NoTechnique(String, Obstacles),
    #[error(
        "its `cleanup` writes to {0}, which is neither written by the test nor among the `stores` of a component that is"
    )]
    CleansElsewhere(String),
    #[error("it cannot be rehearsed on the twin of {twin}: {why}")]
    NoRehearsal { twin: String, why: String },
    #[error("{0}")]
    LostTag(Mark),
    #[error(
        "it writes and can reach {callee}, which cannot be isolated: the live {caller} calls it, so its \
         duplicate needs a gate at every instance: {}, or give {caller} `isolation: duplicate`",
        start_a_gate(callee)
    )]
    UngatedCopy { caller: String, callee: String },
}
