//! TLS towards clients and towards the upstream.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

use insitu_tls::{self as tls, FileError};
use rustls::{RootCertStore, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::{Error, Identity, lock};

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";

/// Serves the certificate that was in its files when they were last read with success.
pub struct Acceptor {
    identity: Identity,
    current: Mutex<TlsAcceptor>,
}

impl Acceptor {
    pub fn new(identity: Identity) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self { current: acceptor(&identity)?.into(), identity }))
    }

    pub fn reload(&self) -> Result<(), Error> {
        acceptor(&self.identity).map(|new| *lock(&self.current) = new)
    }

    pub(super) fn accept(&self, stream: TcpStream) -> tokio_rustls::Accept<TcpStream> {
        lock(&self.current).accept(stream)
    }
}

fn acceptor(identity: &Identity) -> Result<TlsAcceptor, Error> {
    let chain = tls::read(&identity.certificate, tls::certificates)?;
    let mut config = tls::read(&identity.key, |pem| {
        Ok(tls::server()?.with_no_client_auth().with_single_cert(chain, tls::private_key(pem)?)?)
    })?;
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    Ok(Arc::new(config).into())
}

pub enum Trust {
    System,
    File(PathBuf),
    Anyone,
    /// The system's authorities, until these settings are given.
    Given(Arc<OnceLock<tls::Client>>),
}

pub struct Connector {
    name: ServerName<'static>,
    trust: Trust,
    current: Mutex<TlsConnector>,
}

impl Connector {
    pub fn new(host: &str, trust: Trust) -> Result<Self, Error> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Error::Invalid(format!("`{host}` cannot be a TLS server's name")))?;
        Ok(Self { name, current: connector(&trust)?.into(), trust })
    }

    pub fn reload(&self) -> Result<(), Error> {
        connector(&self.trust).map(|new| *lock(&self.current) = new)
    }

    pub async fn connect(
        &self,
        stream: TcpStream,
        http2: bool,
    ) -> io::Result<TlsStream<TcpStream>> {
        let protocol = if http2 { HTTP2 } else { HTTP1 };
        let given = if let Trust::Given(given) = &self.trust { given.get() } else { None };
        let connector =
            given.map_or_else(|| lock(&self.current).clone(), |it| it.settings.clone().into());
        let name = given.and_then(|it| it.server_name.as_ref()).unwrap_or(&self.name);
        connector.with_alpn(vec![protocol.into()]).connect(name.clone(), stream).await
    }
}

fn connector(trust: &Trust) -> Result<TlsConnector, Error> {
    let builder = tls::client().map_err(|cause| Error::System(cause.to_string()))?;
    let builder = match trust {
        Trust::Anyone => {
            builder.dangerous().with_custom_certificate_verifier(tls::verifier(|_, _, _, _| Ok(())))
        }
        Trust::File(file) => {
            let named = tls::read(file, |pem| tls::trusting(pem, &RootCertStore::empty()))?;
            builder.dangerous().with_custom_certificate_verifier(named)
        }
        Trust::Given(_) => builder.with_root_certificates(tls::read_system_roots()),
        Trust::System => {
            let roots = tls::read_system_roots();
            if roots.is_empty() {
                return Err(Error::Invalid(
                    "found no certificate to trust for the upstream".into(),
                ));
            }
            builder.with_root_certificates(roots)
        }
    };
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::Invalid(error.to_string())
    }
}
