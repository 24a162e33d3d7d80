//! Finds this process's credentials, and the authority by which it verifies the coordinator.

use std::{
    convert::Infallible,
    fs,
    path::{Path, PathBuf},
};

use insitu_agent::Membership;
use insitu_proto::{Coordinators, Credentials, Link, LinkError, Pin, Trust};
use insitu_state::Home;

use crate::exit::Failure;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read(file: impl AsRef<Path>) -> Result<String, Failure> {
    fs::read_to_string(&file)
        .map_err(|error| Failure::input(format!("{}: {error}", file.as_ref().display())))
}

/// The token that was given, or else that in the file which this variable names.
fn token(given: Option<String>, file_variable: &str) -> Result<Option<String>, Failure> {
    let given = given.filter(|token| !token.is_empty()).map(Ok);
    let token = given.or_else(|| variable(file_variable).map(read)).transpose()?;
    Ok(token.map(|token| token.trim().into()))
}

fn named_authority() -> Result<Option<String>, Failure> {
    variable("INSITU_CA").map(read).transpose()
}

/// With a token from the environment, or else from a coordinator that shares this home.
pub fn dial(home: &Home, coordinators: &Coordinators) -> Result<Link, Failure> {
    let token = match token(variable("INSITU_TOKEN"), "INSITU_TOKEN_FILE")? {
        Some(token) => token,
        None => read(home.token_file()).map(|token| token.trim().into()).map_err(|Failure { message: cause, .. }| { Failure::input(format!(
                "no token for the coordinator ({cause}); start it first with this INSITU_HOME, or set INSITU_TOKEN \
                 to one from `insitu token create`, or for an agent --join to one from `insitu token join`" ))
        })?,
    };
    let mut authority = named_authority()?;
    if authority.is_none() && Pin::in_token(&token).is_none() {
        authority = read(home.authority_file()).ok();
    }
    Link::remote(coordinators, &Credentials { token, authority }).map_err(Failure::input)
}

pub fn with_user(link: Link) -> Link {
    match ["INSITU_USER", "USER", "LOGNAME"].into_iter().find_map(variable) {
        Some(user) => link.for_user(&user),
        None => link,
    }
}

pub enum AgentCredentials {
    /// A team's own certificate and key. They are read for each connection, so they can be replaced.
    Team(PathBuf, PathBuf),
    Joined(Box<Membership>),
    Token,
}

impl AgentCredentials {
    /// Joins the coordinator first, if the agent has not joined yet.
    pub async fn find(
        home: &Home,
        node: &str,
        coordinators: &Coordinators,
        join_token: Option<String>,
        team_files: Option<(PathBuf, PathBuf)>,
    ) -> Result<Self, Failure> {
        let join_token = token(join_token, "INSITU_JOIN_TOKEN_FILE")?;
        if let Some((certificate, key)) = team_files {
            if join_token.is_some() {
                return Err(Failure::input("give an agent --tls-cert or a join token, not both"));
            }
            let team = Self::Team(certificate, key);
            return team.dial(home, coordinators).map(|_| team);
        }
        let authority = named_authority()?;
        let membership = Membership::new(home, node, coordinators, authority);
        match join_token {
            Some(token) => membership.join(home, &token).await?,
            None if coordinators.first().is_tls() && membership.has_joined() => {}
            None => return Ok(Self::Token),
        }
        Ok(Self::Joined(membership.into()))
    }

    pub fn dial(&self, home: &Home, coordinators: &Coordinators) -> Result<Link, Failure> {
        match self {
            Self::Token => dial(home, coordinators),
            Self::Joined(membership) => membership.dial().map_err(Failure::input),
            Self::Team(certificate, key) => {
                let authority = named_authority()?.or_else(|| read(home.authority_file()).ok());
                let (certificate, key) = (read(certificate)?, read(key)?);
                let trust = authority.as_deref().map(Trust::in_pem);
                let trust = trust
                    .ok_or_else(|| LinkError::NoAuthority(coordinators.first().clone().into()));
                let link = trust
                    .and_then(|trust| Link::certified(coordinators, &trust, &certificate, &key));
                link.map_err(Failure::input)
            }
        }
    }

    pub async fn keep_renewing(&self, asked: &tokio::sync::Notify) -> Infallible {
        match self {
            Self::Joined(membership) => membership.keep_renewing(asked).await,
            _ => std::future::pending().await,
        }
    }
}
