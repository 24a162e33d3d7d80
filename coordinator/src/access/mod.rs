//! Who may do what. Credentials live in the store, and requests are checked against a copy in memory.

mod audit;
mod authority;
mod body;
mod caller;
mod guard;
mod members;
mod rate;
mod rotation;
mod rules;
pub(crate) mod sessions;
mod tls;
mod tokens;

use std::{sync::Arc, time::Duration};

use insitu_proto::access::{AuditEntry, Role};
use insitu_state::Home;
use insitu_store::{Record, Store};
use parking_lot::Mutex;
pub use tls::TlsOptions;
use tokio::time::{Instant, sleep};

use self::{authority::Authority, members::Members, tokens::Tokens};
pub(crate) use self::{
    caller::{Caller, Peer},
    rate::Rate,
    tls::Tls,
};
use crate::Error;

/// How soon a change by another process is seen, and an expired token's streams end.
const REFRESH_EVERY: Duration = Duration::from_secs(1);
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 60 * 60);
const AUDIT_KEPT: Duration = Duration::from_secs(400 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Of the certificates that agents get.
    pub certificate_lifetime: Duration,
    /// For each token and each node.
    pub requests_per_second: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            certificate_lifetime: Duration::from_secs(30 * 24 * 60 * 60),
            requests_per_second: 1000,
        }
    }
}

pub(crate) struct Access {
    home: Home,
    store: Arc<Store>,
    policy: Policy,
    /// Absent until it is first needed.
    authority: tokio::sync::watch::Sender<Option<Arc<Authority>>>,
    tokens: Mutex<Tokens>,
    members: Mutex<Members>,
    /// The store's revision that memory has reached.
    revision: tokio::sync::Mutex<i64>,
    /// Held while the home's files are written.
    placing: tokio::sync::Mutex<()>,
    /// Of looking in the store for credentials that memory does not know.
    lookups: Rate,
}

impl Access {
    pub fn new(home: Home, store: Arc<Store>, policy: Policy) -> Arc<Self> {
        let (authority, tokens, members, revision, placing, lookups) = Default::default();
        Arc::new(Self {
            home,
            store,
            policy,
            authority,
            tokens,
            members,
            revision,
            placing,
            lookups,
        })
    }

    pub async fn audit(&self, within: Duration, limit: u32) -> Result<Vec<AuditEntry>, Error> {
        Ok(self.store.audit(within, limit).await?)
    }

    /// Puts this home's credentials in the store and in the home.
    pub async fn place_credentials(&self) -> Result<(), Error> {
        let _turn = self.placing.lock().await;
        let authority = self.authority().await?;
        let folder = self.home.folder("coordinator")?;
        insitu_state::write_private(&self.home.authority_file(), authority.pem())?;
        self.adopt_home_token(&self.home.token_file(), Role::Admin).await?;
        self.adopt_home_token(&folder.join("trigger-token"), Role::Trigger).await
    }

    /// Reads the credentials into memory, and keeps them current.
    pub async fn keep_current(self: &Arc<Self>) -> Result<(), Error> {
        self.refresh().await?;
        tokio::spawn(refresh_often(self.clone()));
        tokio::spawn(follow_authority(self.clone()));
        Ok(())
    }

    async fn authority(&self) -> Result<Arc<Authority>, Error> {
        if let Some(known) = self.authority.borrow().clone() {
            return Ok(known);
        }
        let mut loaded = Arc::new(Authority::load(&self.store).await?);
        // A refresh may have brought a later one meanwhile.
        self.authority.send_modify(|known| loaded = known.get_or_insert(loaded.clone()).clone());
        Ok(loaded)
    }

    async fn refresh(&self) -> Result<(), Error> {
        let mut reached = self.revision.lock().await;
        for (revision, kind, record) in self.store.access_changes(*reached).await? {
            match kind.as_str() {
                tokens::Token::KIND => self.tokens.lock().put(serde_json::from_str(&record)?),
                members::Member::KIND => {
                    self.members.lock().put(serde_json::from_str(&record)?);
                }
                authority::Stored::KIND => {
                    let read = Arc::new(Authority::read(serde_json::from_str(&record)?)?);
                    if self.authority.borrow().as_ref().is_none_or(|it| it.pem() != read.pem()) {
                        self.authority.send_replace(Some(read));
                    }
                }
                _ => {}
            }
            *reached = revision;
        }
        Ok(())
    }
}

async fn refresh_often(access: Arc<Access>) {
    let mut next_pruning = Instant::now();
    loop {
        sleep(REFRESH_EVERY).await;
        access.tokens.lock().end_expired();
        let mut kept = access.refresh().await;
        if kept.is_ok() && next_pruning <= Instant::now() {
            next_pruning += PRUNE_EVERY;
            kept = access.store.prune_audit(AUDIT_KEPT).await.map_err(Error::from);
        }
        if let Err(error) = kept {
            tracing::warn!("cannot keep credentials current: {error}");
        }
    }
}

/// The home's files name the authority.
async fn follow_authority(access: Arc<Access>) {
    let mut changes = access.authority.subscribe();
    // It may have changed while this coordinator stood by.
    changes.mark_changed();
    while changes.changed().await.is_ok() {
        if let Err(error) = access.place_credentials().await {
            tracing::warn!("cannot update the state folder's credentials: {error}");
        }
    }
}

fn unusable(cause: impl ToString) -> Error {
    Error::Credentials(cause.to_string())
}
