//! TLS towards clients and towards the upstream.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::{Error, Identity, lock};

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";

// ring has no post-quantum key exchange, but unlike the alternative it builds with a C compiler alone.
#[allow(deprecated)]
fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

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
    let chain = certificates(&identity.certificate)?;
    let key = PrivateKeyDer::from_pem_file(&identity.key)
        .map_err(|cause| unusable(&identity.key, cause))?;
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|cause| unusable(&identity.key, cause))?;
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    Ok(Arc::new(config).into())
}

pub enum Trust {
    System,
    File(PathBuf),
    Anyone,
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
        let connector = lock(&self.current).clone();
        connector.with_alpn(vec![protocol.into()]).connect(self.name.clone(), stream).await
    }
}

fn connector(trust: &Trust) -> Result<TlsConnector, Error> {
    let provider = provider();
    let anyone = Anyone(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::System(cause.to_string()))?;
    let builder = match trust {
        Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(Arc::new(anyone)),
        Trust::File(file) => builder.with_root_certificates(roots(certificates(file)?)?),
        Trust::System => {
            builder.with_root_certificates(roots(rustls_native_certs::load_native_certs().certs)?)
        }
    };
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates) {
        (0, _) => Err(Error::Invalid("found no certificate to trust for the upstream".into())),
        _ => Ok(roots),
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|cause| unusable(file, cause))?;
    if found.is_empty() { Err(unusable(file, "it holds no PEM certificate")) } else { Ok(found) }
}

fn unusable(file: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!("cannot use {} for TLS: {cause}", file.display()))
}

#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
