//! A certificate authority that only one seal trusts. Its key never leaves the agent's memory.

use std::{io, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tokio::net::TcpStream;
use tokio_rustls::{
    LazyConfigAcceptor,
    rustls::{ServerConfig, server::Acceptor},
    server::TlsStream,
};

/// Where distributions keep the certificates that programs trust.
pub(super) const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The variables by which TLS libraries are told of other certificates to trust.
pub(super) const TRUST_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> io::Result<Self> {
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, "insitu sandbox");
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(own, key));
        issuer.map(Self).map_err(io::Error::other)
    }

    /// Its certificate and the machine's, which a live peer under `reads` still needs. Blocks.
    pub fn bundle(&self) -> Vec<u8> {
        let usual = SYSTEM_BUNDLES.iter().find_map(|path| std::fs::read(path).ok());
        [self.0.pem().into_bytes(), usual.unwrap_or_default()].concat()
    }

    /// Shakes hands as the name that the client asks for, or else as `host`.
    pub async fn accept(
        &self,
        client: TcpStream,
        host: &str,
        is_http: bool,
    ) -> io::Result<TlsStream<TcpStream>> {
        let begun = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
        let name = begun.client_hello().server_name().unwrap_or(host).to_owned();
        let mut settings = self.settings_for(name).map_err(io::Error::other)?;
        if is_http {
            settings.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
        }
        begun.into_stream(Arc::new(settings)).await
    }

    fn settings_for(
        &self,
        name: String,
    ) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let (key, mut server) = (KeyPair::generate()?, CertificateParams::new([name])?);
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let chain = vec![server.signed_by(&key, &self.0)?.into()];
        Ok(insitu_tls::server()?.with_no_client_auth().with_single_cert(chain, key.into())?)
    }
}
