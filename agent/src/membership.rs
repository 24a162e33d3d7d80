//! A node's own key and certificate: got with a join token, kept in the home, and renewed in time.

use std::{
    fs, io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use insitu_proto::{
    Coordinators, Credentials, Link, LinkError, Pin, Trust,
    v1::{Certificate, CertificateRequest, Empty},
};
use insitu_state::{Home, content_hash, write_private};
use rcgen::{CertificateParams, KeyPair};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use crate::{Error, session::Retries};

const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// Timers stand still while a machine sleeps, so the clock is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// A whole fleet is asked to renew at once.
const RENEWALS_SPREAD: Duration = Duration::from_secs(3);

/// The content of the node's file.
#[derive(Serialize, Deserialize)]
struct Saved {
    authority: Pin,
    key: String,
    /// Absent while a join is under way: if its answer is lost, the same key may ask again.
    certificate: Option<Issued>,
}

#[derive(Serialize, Deserialize)]
struct Issued {
    pem: String,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

pub struct Membership {
    node: String,
    file: PathBuf,
    coordinator: Coordinators,
    /// Trusted in place of the join token's pin, in PEM.
    authority: Option<String>,
}

fn broken(cause: impl ToString) -> Status {
    Status::internal(cause.to_string())
}

fn misconfigured(cause: LinkError) -> Status {
    Status::invalid_argument(cause.to_string())
}

impl Membership {
    pub fn new(
        home: &Home,
        node: &str,
        coordinator: &Coordinators,
        authority: Option<String>,
    ) -> Self {
        let name = content_hash(node.as_bytes());
        let file = home.path().join("agent").join(name).with_extension("json");
        Self { node: node.into(), file, coordinator: coordinator.clone(), authority }
    }

    pub fn has_joined(&self) -> bool {
        self.load().is_ok_and(|saved| saved.certificate.is_some())
    }

    pub fn dial(&self) -> Result<Link, Error> {
        let saved = self.load().map_err(|cause| Error::Membership(self.file.clone(), cause))?;
        self.link(&saved).map_err(|status| Error::Rejected(status.message().into()))
    }

    /// Joins, unless the coordinator accepts the certificate that this node has. A token that has
    /// expired since is therefore harmless. It waits for a coordinator that is out of reach.
    pub async fn join(&self, home: &Home, token: &str) -> Result<(), Error> {
        home.folder("agent")?;
        let mut retries = Retries::default();
        loop {
            match within_limit(self.join_once(token)).await {
                Ok(()) => return Ok(()),
                Err(status) if Retries::is_final(&status) => {
                    return Err(Error::Rejected(status.message().into()));
                }
                Err(status) => retries.pause("cannot join the coordinator", &status).await,
            }
        }
    }

    async fn join_once(&self, token: &str) -> Result<(), Status> {
        LinkError::check_tls(&self.coordinator).map_err(misconfigured)?;
        let authority = Pin::in_token(token).ok_or_else(|| misconfigured(LinkError::Token))?;
        let key = match self.load().ok() {
            // The token may be from before or after a rotation, or for another coordinator.
            Some(saved) if saved.authority != authority => match self.is_accepted(&saved).await {
                Ok(true) => return Ok(()),
                _ => insitu_proto::new_key(),
            },
            Some(Saved { key, certificate: None, .. }) => KeyPair::from_pem(&key),
            Some(saved) if self.is_accepted(&saved).await? => return Ok(()),
            _ => insitu_proto::new_key(),
        };
        let key = key.map_err(broken)?;
        // A certificate that this node has is kept until a new one is here: the token may be wrong.
        if !self.has_joined() {
            self.save(authority.clone(), &key, None)?;
        }
        let credentials = Credentials { token: token.into(), authority: self.authority.clone() };
        let link = Link::remote(&self.coordinator, &credentials).map_err(misconfigured)?;
        let certificate = link.access().join(self.request(&key)?).await?.into_inner();
        self.save(authority, &key, Some(certificate))?;
        tracing::info!(node = self.node, "joined the coordinator");
        Ok(())
    }

    async fn is_accepted(&self, saved: &Saved) -> Result<bool, Status> {
        let asked = async { self.link(saved)?.access().who_am_i(Empty {}).await };
        match asked.await {
            Err(status) if status.code() != Code::Unauthenticated => Err(status),
            answer => Ok(answer.is_ok()),
        }
    }

    /// Renews each certificate, with a new key, at about half of its life. The stream to the
    /// coordinator is not disturbed. `asked` makes one due at once.
    pub async fn keep_renewing(&self, asked: &Notify) -> std::convert::Infallible {
        let (mut retries, mut is_asked) = (Retries::default(), false);
        loop {
            match within_limit(self.renew_if_due(is_asked)).await {
                Ok(due_in) => {
                    retries = Retries::default();
                    is_asked = timeout(due_in.min(LONGEST_SLEEP), asked.notified()).await.is_ok();
                    if is_asked {
                        sleep(RENEWALS_SPREAD.mul_f64(fastrand::f64())).await;
                    }
                }
                Err(status) => retries.pause("cannot renew the certificate", &status).await,
            }
        }
    }

    async fn renew_if_due(&self, is_asked: bool) -> Result<Duration, Status> {
        let saved = self.load().map_err(broken)?;
        let renew_at =
            saved.certificate.as_ref().map(|issued| issued.renew_at).filter(|_| !is_asked);
        if let Some(left) = renew_at.and_then(|at| at.duration_since(SystemTime::now()).ok()) {
            return Ok(left);
        }
        let key = insitu_proto::new_key().map_err(broken)?;
        let certificate =
            self.link(&saved)?.access().renew(self.request(&key)?).await?.into_inner();
        self.save(saved.authority, &key, Some(certificate))?;
        tracing::info!(node = self.node, "renewed the certificate");
        Ok(Duration::ZERO)
    }

    fn link(&self, saved: &Saved) -> Result<Link, Status> {
        let valid =
            saved.certificate.as_ref().filter(|issued| SystemTime::now() < issued.expires_at);
        let certificate = valid.ok_or_else(|| {
            Status::unauthenticated(
                "its certificate has expired; start the agent with a new join token",
            )
        })?;
        let trust = match &self.authority {
            Some(pem) => Trust::in_pem(pem),
            None => Trust::Pinned(saved.authority.clone()),
        };
        Link::certified(&self.coordinator, &trust, &certificate.pem, &saved.key)
            .map_err(misconfigured)
    }

    fn request(&self, key: &KeyPair) -> Result<CertificateRequest, Status> {
        let request = CertificateParams::default().serialize_request(key).map_err(broken)?;
        Ok(CertificateRequest { node: self.node.clone(), signing_request: request.der().to_vec() })
    }

    fn load(&self) -> io::Result<Saved> {
        Ok(serde_json::from_slice(&fs::read(&self.file)?)?)
    }

    /// Times count from this node's own clock, which may differ from the coordinator's.
    fn save(&self, authority: Pin, key: &KeyPair, new: Option<Certificate>) -> Result<(), Status> {
        let authority = match new.as_ref().map(|new| Trust::in_pem(&new.authority_pem)) {
            Some(Trust::Pinned(current)) => current,
            _ => authority,
        };
        let certificate = new.map(|Certificate { pem, lifetime_ms, .. }| {
            let (now, lifetime) = (SystemTime::now(), Duration::from_millis(lifetime_ms));
            // A fleet that joined together should not renew together.
            let renew_at = now + lifetime.mul_f64(0.4 + fastrand::f64() / 10.0);
            Issued { pem, renew_at, expires_at: now + lifetime }
        });
        let saved = Saved { authority, key: key.serialize_pem(), certificate };
        write_private(&self.file, &serde_json::to_string(&saved).map_err(broken)?).map_err(broken)
    }
}

async fn within_limit<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let answer = timeout(ANSWER_LIMIT, call).await;
    answer.map_err(|_| Status::unavailable("the coordinator does not answer"))?
}
