//! The coordinator's end of TLS: which certificate it shows, and what a client's certificate says.

use std::{
    fmt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use insitu_proto::{AUTHORITY_NAME, CERTIFICATE_NAME, tls};
use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use x509_parser::{extensions::GeneralName, x509::X509Name};

use super::{Access, authority::Authority, unusable};
use crate::Error;

const REISSUE_EVERY: Duration = Duration::from_secs(24 * 60 * 60);
const REREAD_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    /// Further names and addresses for the coordinator's own certificate.
    pub hosts: Vec<String>,
    /// A team's certificate chain and its key, shown to clients that do not go by a pin.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A team's authorities, whose certificates stand for nodes.
    pub agent_authority: Option<PathBuf>,
}

/// What a verified client certificate says.
pub(crate) struct ClientCertificate {
    pub(super) node: String,
    /// The hash of its key, if the coordinator's own authority signed it.
    pub(super) own_key: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Tls(Arc<Acceptors>);

struct Acceptors {
    options: TlsOptions,
    authority: watch::Receiver<Option<Arc<Authority>>>,
    /// With the authority that it was made for.
    latest: Mutex<(Arc<Authority>, TlsAcceptor)>,
}

impl Tls {
    pub async fn new(access: &Access, options: TlsOptions) -> Result<Self, Error> {
        let first = access.authority().await?;
        let latest = Mutex::new((first.clone(), Self::acceptor(first, options.clone())?));
        Ok(Self(Arc::new(Acceptors { options, authority: access.authority.subscribe(), latest })))
    }

    fn current(&self) -> Result<TlsAcceptor, Error> {
        let (mut latest, now) = (self.0.latest.lock(), self.0.authority.borrow().clone());
        if let Some(now) = now.filter(|now| !Arc::ptr_eq(now, &latest.0)) {
            *latest = (now.clone(), Self::acceptor(now, self.0.options.clone())?);
        }
        Ok(latest.1.clone())
    }

    fn acceptor(authority: Arc<Authority>, options: TlsOptions) -> Result<TlsAcceptor, Error> {
        let mut roots = RootCertStore::empty();
        let of_team = options
            .agent_authority
            .as_deref()
            .map(|file| tls::read(file, tls::certificates))
            .transpose()?;
        for root in of_team.into_iter().flatten().chain(authority.certificates()) {
            roots.add(root).map_err(unusable)?;
        }
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
        let own = Renewing::new(REISSUE_EVERY, move || {
            let (chain, key) = authority.certify_server(&options.hosts)?;
            CertifiedKey::from_der(chain, key, &tls::provider()).map_err(unusable)
        })?;
        let team = options
            .identity
            .map(|files| Renewing::new(REREAD_EVERY, move || read_identity(&files)));
        let mut config = tls::server()
            .map_err(unusable)?
            .with_client_cert_verifier(clients.allow_unauthenticated().build().map_err(unusable)?)
            .with_cert_resolver(Arc::new(Certificates { own, team: team.transpose()? }));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // Agents never resume a session, and a fleet that reconnects should cost little.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    pub async fn accept(
        &self,
        stream: TcpStream,
    ) -> std::io::Result<(TlsStream<TcpStream>, Option<ClientCertificate>)> {
        let stream = self.current().map_err(std::io::Error::other)?.accept(stream).await?;
        let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let presented = presented.and_then(|certificate| ClientCertificate::read(certificate));
        Ok((stream, presented))
    }
}

impl ClientCertificate {
    /// The node is the common name, or else the first DNS name.
    fn read(certificate: &[u8]) -> Option<Self> {
        fn common_name<'a>(name: &'a X509Name<'a>) -> Option<&'a str> {
            name.iter_common_name().next()?.as_str().ok()
        }
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let dns_name = || {
            let names = &certificate.subject_alternative_name().ok()??.value.general_names;
            names.iter().find_map(|name| match name {
                GeneralName::DNSName(name) => Some(*name),
                _ => None,
            })
        };
        let is_own = common_name(certificate.issuer()) == Some(AUTHORITY_NAME);
        Some(Self {
            node: common_name(certificate.subject()).or_else(dns_name)?.into(),
            own_key: is_own.then(|| insitu_state::content_hash(certificate.public_key().raw)),
        })
    }
}

fn read_identity((chain, key): &(PathBuf, PathBuf)) -> Result<CertifiedKey, Error> {
    let private_key = tls::read(key, tls::private_key)?;
    let identity =
        CertifiedKey::from_der(tls::read(chain, tls::certificates)?, private_key, &tls::provider());
    Ok(identity.map_err(|cause| tls::FileError { file: key.clone(), cause: cause.into() })?)
}

/// A certificate that is made anew when a client comes and it has grown old.
struct Renewing {
    every: Duration,
    make: Box<dyn Fn() -> Result<CertifiedKey, Error> + Send + Sync>,
    latest: Mutex<(Instant, Arc<CertifiedKey>)>,
}

impl Renewing {
    fn new(
        every: Duration,
        make: impl Fn() -> Result<CertifiedKey, Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Ok(Self {
            every,
            latest: Mutex::new((Instant::now(), make()?.into())),
            make: Box::new(make),
        })
    }

    fn get(&self) -> Arc<CertifiedKey> {
        let (made, certificate) = &mut *self.latest.lock();
        if made.elapsed() >= self.every {
            *made = Instant::now();
            match (self.make)() {
                Ok(new) => *certificate = new.into(),
                Err(error) => tracing::warn!("the old certificate stays in use: {error}"),
            }
        }
        certificate.clone()
    }
}

struct Certificates {
    own: Renewing,
    team: Option<Renewing>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let team = self.team.as_ref().filter(|_| hello.server_name() != Some(CERTIFICATE_NAME));
        Some(team.unwrap_or(&self.own).get())
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}
