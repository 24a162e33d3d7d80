//! Who is at the other end of a request.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use insitu_model::System;
use insitu_proto::access::{Identity, Role};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Rate, tls::ClientCertificate, tokens::OF_HOME};
use crate::Error;

const LONGEST_SUBJECT: usize = 300;
const LONGEST_USER: usize = 100;

/// One connection.
pub(crate) struct Peer {
    pub(super) address: IpAddr,
    has_tls: bool,
    pub(super) certificate: Option<ClientCertificate>,
    /// Set by the first request with the certificate. The node may renew it while this goes on.
    pub(super) node: OnceLock<Arc<Principal>>,
    /// Fired by the first request with good credentials.
    pub(super) known: CancellationToken,
}

impl Peer {
    pub fn plain(address: IpAddr) -> Self {
        Self { has_tls: false, ..Self::over_tls(address, None) }
    }

    pub fn over_tls(address: IpAddr, certificate: Option<ClientCertificate>) -> Self {
        let (node, known) = Default::default();
        Self { address: address.to_canonical(), has_tls: true, certificate, node, known }
    }

    pub fn is_tls<B>(request: &axum::http::Request<B>) -> bool {
        request.extensions().get::<Arc<Self>>().is_some_and(|peer| peer.has_tls)
    }

    pub async fn until_known(&self) {
        self.known.cancelled().await;
    }
}

/// What all requests with one token, or of one node, share.
pub(super) struct Principal {
    pub name: String,
    pub role: Role,
    /// Fires when the credential is revoked, replaced or expired.
    pub ended: CancellationToken,
    pub requests: Rate,
    /// Of the denials that reach the audit log.
    pub denials: Rate,
}

impl Principal {
    pub fn new(name: &str, role: Role) -> Arc<Self> {
        let (requests, denials) = Default::default();
        Arc::new(Self {
            name: name.into(),
            role,
            ended: CancellationToken::new(),
            requests,
            denials,
        })
    }
}

/// In the extensions of every request that needs credentials.
#[derive(Clone)]
pub(crate) struct Caller {
    /// For people to read, as in a review's decision.
    pub name: String,
    pub(super) principal: Arc<Principal>,
    user: Option<String>,
    pub(super) peer: Option<Arc<Peer>>,
    pub(super) subject: Arc<OnceLock<String>>,
}

impl Caller {
    pub(super) fn new(
        principal: Arc<Principal>,
        user: Option<&str>,
        peer: Option<Arc<Peer>>,
    ) -> Self {
        let user = user.map(|user| printable(user.trim(), LONGEST_USER));
        let identity =
            Identity { name: principal.name.clone(), role: principal.role, user: user.clone() };
        // Whoever has a coordinator's home could make a token of any name, so their word will do.
        let owns_home =
            identity.role == Role::Admin && (peer.is_none() || identity.name.starts_with(OF_HOME));
        let name = user.clone().filter(|_| owns_home).unwrap_or_else(|| identity.to_string());
        Self { name, principal, user, peer, subject: Arc::default() }
    }

    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("nobody calls"))
    }

    pub fn identity(&self) -> Identity {
        let Principal { name, role, .. } = &*self.principal;
        Identity { name: name.clone(), role: *role, user: self.user.clone() }
    }

    /// The one node that it may speak for. An admin may speak for any.
    pub fn node(&self) -> Option<&str> {
        (self.principal.role == Role::Node).then_some(&self.principal.name)
    }

    /// `on_fail` runs beside the coordinator's credentials, and so is as good as the admin role.
    pub fn check_may_apply(&self, system: &System) -> Result<(), Error> {
        if system.on_fail.is_none() || self.principal.role == Role::Admin {
            return Ok(());
        }
        let cause =
            "`on_fail` runs a command on the coordinator, so applying it needs the role admin";
        Err(Error::Forbidden(cause.into()))
    }

    /// Tells the audit log what the request is about.
    pub fn concerns(&self, subject: impl ToString) {
        let _ = self.subject.set(printable(&subject.to_string(), LONGEST_SUBJECT));
    }
}

/// A client's text, fit for one line of a log.
pub(super) fn printable(text: &str, longest: usize) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(longest).collect()
}
