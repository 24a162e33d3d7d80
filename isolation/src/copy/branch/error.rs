//! Why a branch cannot be made. Each message follows "the copy of NAME cannot start:".

use std::io;

use insitu_model::SecretError;

pub(super) type Result<T, E = BranchError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(super) enum BranchError {
    #[error("its address or `login` does not suit a branch")]
    Invalid,
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("the live store cannot be read: {0}")]
    Unreadable(String),
    #[error(
        "the live store refused the login ({0}); set login: {{ user: NAME, password: \
         \"{{{{ secret.NAME }}}}\" }} to an account that may read it"
    )]
    Login(String),
    #[error("the user under `login` may not read everything ({cause}); {remedy}")]
    Denied { cause: String, remedy: &'static str },
    #[error(
        "the live tables stayed locked or wanted by another session, such as a migration; run the \
         test again when that has ended"
    )]
    Busy,
    #[error("`where` names `{0}`, and the live database has no such table")]
    NoSuchTable(String),
    #[error("the condition for `{table}` under `where` failed: {cause}")]
    Condition { table: String, cause: String },
    #[error("{0}; lower `rows`, or narrow `where`")]
    TooLarge(String),
    #[error(
        "rows of {0} refer to each other in a chain that is too long to copy and cannot be cut; \
         raise `rows`, or narrow `where`"
    )]
    EndlessChain(String),
    #[error("this node lacks {wanted}; install the package {package}")]
    NotInstalled { wanted: String, package: String },
    #[error("a branch runs {0}; add them to the agent's --allow-programs")]
    NotAllowed(String),
    #[error(transparent)]
    Process(#[from] insitu_process::Error),
    /// What became of a program, with its last lines.
    #[error("{0}")]
    Program(String),
    #[error("the node's server did not take the live content: {0}")]
    Load(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}
