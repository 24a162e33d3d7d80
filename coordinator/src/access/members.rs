//! Nodes that have joined, the keys that speak for them, and revocation.

use std::{collections::BTreeMap, sync::Arc};

use insitu_proto::{
    Pin,
    access::{MemberStatus, Role},
    v1::{Certificate, CertificateRequest},
};
use insitu_state::now_ms;
use insitu_store::Record;
use rcgen::{CertificateSigningRequestParams, PublicKeyData};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Access, Caller, caller::Principal, tls::ClientCertificate};
use crate::Error;

const MAX_MEMBERS: usize = 100_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Member {
    status: MemberStatus,
    /// Hashes of the newest key and of the one before, which the node keeps if an answer is lost.
    keys: Vec<String>,
    /// That of its latest certificate. Records of earlier versions lack it.
    #[serde(default)]
    authority: Option<Pin>,
}

impl Record for Member {
    const KIND: &str = "node";
}

/// It also holds an empty record for each node that has come with other credentials.
#[derive(Default)]
pub(super) struct Members(BTreeMap<String, (Member, Arc<Principal>)>);

pub(super) fn check_name(node: &str) -> Result<(), Error> {
    if node.trim().is_empty() || node.len() > 200 || node.contains(char::is_control) {
        return Err(Error::BadRequest("a node's name is 1 to 200 printable characters".into()));
    }
    Ok(())
}

fn revoked(node: &str) -> String {
    format!("the node {node} is revoked; an admin can run `insitu revoke --lift {node}`")
}

impl Members {
    fn entry(&mut self, node: &str) -> &mut (Member, Arc<Principal>) {
        let unknown = || (Member::default(), Principal::new(node, Role::Node));
        self.0.entry(node.into()).or_insert_with(unknown)
    }

    pub fn put(&mut self, member: Member) {
        let (known, principal) = self.entry(&member.status.node);
        let is_replaced =
            known.status.joined_at.is_some_and(|at| Some(at) != member.status.joined_at);
        if is_replaced || member.status.revoked_at.is_some() {
            std::mem::replace(principal, Principal::new(&member.status.node, Role::Node))
                .ended
                .cancel();
        }
        *known = member;
    }

    fn principal(&mut self, node: &str, key: Option<&String>) -> Result<Arc<Principal>, Status> {
        match self.entry(node) {
            (member, _) if member.status.revoked_at.is_some() => {
                Err(Status::unauthenticated(revoked(node)))
            }
            (member, _) if key.is_some_and(|key| !member.keys.contains(key)) => {
                Err(Status::unauthenticated(format!(
                    "this certificate no longer speaks for {node}; start the agent with a new join token"
                )))
            }
            (_, principal) => Ok(principal.clone()),
        }
    }

    pub fn is_certified_by_another(&self, node: &str, authority: &Pin) -> bool {
        self.0.get(node).is_some_and(|(member, _)| {
            member.status.expires_at > Some(now_ms())
                && member.authority.as_ref() != Some(authority)
        })
    }

    pub fn certified_by_another(&self, authority: &Pin) -> Vec<String> {
        self.0
            .keys()
            .filter(|node| self.is_certified_by_another(node, authority))
            .cloned()
            .collect()
    }

    pub fn find(&mut self, certificate: &ClientCertificate) -> Result<Arc<Principal>, Status> {
        self.principal(&certificate.node, certificate.own_key.as_ref())
    }
}

impl Access {
    /// Lets the caller attend as this node. The answer fires when the node is revoked.
    pub fn admit(&self, caller: &Caller, node: &str) -> Result<CancellationToken, Status> {
        check_name(node)?;
        if let Some(own) = caller.node().filter(|&own| own != node) {
            return Err(Status::permission_denied(format!(
                "this certificate is for the node {own}, and cannot speak for {node}"
            )));
        }
        Ok(self.members.lock().principal(node, None)?.ended.clone())
    }

    pub async fn join(
        &self,
        caller: &Caller,
        request: CertificateRequest,
    ) -> Result<Certificate, Error> {
        let (node, refuse) = (&request.node, |reason| Err(Error::BadRequest(reason)));
        check_name(node)?;
        let Some(token) = self.tokens.lock().terms(&caller.principal.name) else {
            return refuse("the join token has just ended".into());
        };
        if let Some(only) = token.node.filter(|only| only != node) {
            return refuse(format!("this join token is for the node {only}, not {node}"));
        }
        let is_full = self.members.lock().0.len() >= MAX_MEMBERS;
        let join = |before: Option<Member>, key: String| {
            let is_new = before.is_none();
            let Member { status, keys, .. } = before.unwrap_or_default();
            let is_taken =
                status.expires_at.is_some_and(|end| now_ms() < end) && !keys.contains(&key);
            let refusal = if status.revoked_at.is_some() {
                revoked(node)
            } else if is_new && is_full {
                format!("{MAX_MEMBERS} nodes have joined, and no more may")
            } else if is_taken && !token.replaces {
                format!(
                    "the node {node} has joined already; give this agent another --name, or a token from `insitu token join --replace`"
                )
            } else {
                let (joined_at, joined_with) = (Some(now_ms()), Some(token.name));
                let status = MemberStatus { node: node.clone(), joined_at, joined_with, ..status };
                return Ok(Member { status, keys: vec![key], authority: None });
            };
            Err(Error::BadRequest(refusal))
        };
        self.certify(node, &request.signing_request, join).await
    }

    pub async fn renew(
        &self,
        caller: &Caller,
        request: CertificateRequest,
    ) -> Result<Certificate, Error> {
        let presented = caller.peer.as_ref().and_then(|peer| peer.certificate.as_ref());
        let Some(ClientCertificate { node, own_key: Some(old) }) = presented else {
            return Err(Error::BadRequest("only the certificate of a join is renewed here".into()));
        };
        let renew = |before: Option<Member>, key: String| {
            let member = before.filter(|member| member.keys.contains(old));
            let outdated = || Error::BadRequest("this certificate was replaced or revoked".into());
            Ok(Member { keys: vec![key, old.clone()], ..member.ok_or_else(outdated)? })
        };
        self.certify(node, &request.signing_request, renew).await
    }

    /// Signs for the request's key, if `enrol` agrees and its record is stored.
    async fn certify(
        &self,
        node: &str,
        signing_request: &[u8],
        enrol: impl FnOnce(Option<Member>, String) -> Result<Member, Error>,
    ) -> Result<Certificate, Error> {
        let key = CertificateSigningRequestParams::from_der(&signing_request.into())
            .map_err(|cause| {
                Error::BadRequest(format!("the signing request is unusable: {cause}"))
            })?
            .public_key;
        let lifetime = self.policy.certificate_lifetime;
        let lifetime_ms = lifetime.as_millis() as u64;
        let authority = self.authority().await?;
        let pem = authority.certify_node(node, &key, lifetime)?;
        let change = |before| {
            let mut member =
                enrol(before, insitu_state::content_hash(&key.subject_public_key_info()))?;
            member.status.expires_at = Some(now_ms().saturating_add(lifetime_ms));
            member.authority = Some(authority.pin());
            Ok::<_, Error>(member)
        };
        self.store.change_access(node, change).await?;
        self.refresh().await?;
        Ok(Certificate { pem, lifetime_ms, authority_pem: authority.pem() })
    }

    /// The node's keys are forgotten, so they stay useless after the revocation is lifted.
    pub async fn revoke_node(&self, node: &str, lift: bool) -> Result<(), Error> {
        check_name(node)?;
        let change = |before: Option<Member>| {
            if lift && before.is_none_or(|member| member.status.revoked_at.is_none()) {
                return Err(Error::BadRequest(format!("the node {node} is not revoked")));
            }
            let revoked_at = (!lift).then(now_ms);
            let status = MemberStatus { node: node.into(), revoked_at, ..MemberStatus::default() };
            Ok(Member { status, keys: Vec::new(), authority: None })
        };
        self.store.change_access(node, change).await?;
        self.refresh().await
    }

    pub async fn list_members(&self) -> Result<Vec<MemberStatus>, Error> {
        self.refresh().await?;
        let members = self.members.lock();
        let statuses = members.0.values().map(|(member, _)| &member.status);
        Ok(statuses
            .filter(|status| status.joined_at.or(status.revoked_at).is_some())
            .cloned()
            .collect())
    }
}
