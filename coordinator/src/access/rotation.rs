//! Replaces the authority. The old one stays valid beside the new one until it is retired.

use insitu_model::some_of;
use insitu_proto::access::AuthorityStatus;

use super::{Access, authority::Authority};
use crate::Error;

impl Access {
    pub async fn authority_status(&self) -> Result<AuthorityStatus, Error> {
        self.refresh().await?;
        let authority = self.authority().await?;
        let (current, previous) = (authority.pin(), authority.previous_pin());
        let (mut nodes, mut tokens) = Default::default();
        if previous.is_some() {
            nodes = self.members.lock().certified_by_another(&current);
            tokens = self.tokens.lock().made_for_another(&current);
        }
        Ok(AuthorityStatus { current, previous, nodes, tokens })
    }

    pub async fn rotate_authority(&self) -> Result<AuthorityStatus, Error> {
        Authority::rotate(&self.store).await?;
        self.authority_status().await
    }

    /// `force` cuts off those that still depend on the old one.
    pub async fn retire_authority(&self, force: bool) -> Result<AuthorityStatus, Error> {
        let AuthorityStatus { nodes, tokens, .. } = self.authority_status().await?;
        let nodes = nodes.iter().map(|name| format!("the node {name}"));
        let left = some_of(nodes.chain(tokens.iter().map(|name| format!("the token {name}"))), 10);
        if !left.is_empty() && !force {
            return Err(Error::Conflict(format!(
                "the old authority is still needed by {left}; connect those nodes and revoke those tokens, or give --force"
            )));
        }
        Authority::retire(&self.store).await?;
        // A client that checks no fingerprint, such as curl, could go on using them.
        for name in &tokens {
            self.revoke_token(name).await?;
        }
        self.refresh().await?;
        // Before the answer, so that the caller's next command finds a token that works.
        if self.home.token_file().exists() {
            self.place_credentials().await?;
        }
        self.authority_status().await
    }

    /// Calls `tell` now and after each rotation, if the node's certificate is from the old authority.
    pub async fn whenever_outdated(&self, node: &str, tell: impl Fn()) {
        let mut changes = self.authority.subscribe();
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            let rotated = changes.borrow().clone().filter(|it| it.previous_pin().is_some());
            if rotated
                .is_some_and(|it| self.members.lock().is_certified_by_another(node, &it.pin()))
            {
                tell();
            }
        }
    }
}
