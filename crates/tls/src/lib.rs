//! TLS set-up for every client and server: the crypto provider, PEM files and trusted roots.

mod explain;
mod named;
mod verifier;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use explain::{Explanation, explain};
pub use named::{expiry, trusting};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{sync::OnceCell, task::spawn_blocking};
pub use verifier::verifier;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it holds no certificate in PEM")]
    NoCertificate,
    #[error("it holds no private key in PEM")]
    NoKey,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Rejected(#[from] rustls::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", file.display())]
pub struct FileError {
    pub file: PathBuf,
    pub cause: Error,
}

/// How to reach one server: whom to trust, and who calls.
#[derive(Clone, Debug)]
pub struct Client {
    pub settings: Arc<ClientConfig>,
    /// The name that its certificate must bear, if not the address's host.
    pub server_name: Option<ServerName<'static>>,
}

// ring has no post-quantum key exchange, but unlike the alternative it builds with a C compiler alone.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// Takes any certificate.
pub fn unverified_client() -> Result<ClientConfig, rustls::Error> {
    let anyone = verifier(|_, _, _, _| Ok(()));
    Ok(client()?.dangerous().with_custom_certificate_verifier(anyone).with_no_client_auth())
}

pub fn server() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// Reads a PEM file and passes its content to `parse`, such as [`certificates`]. Blocks.
pub fn read<T>(file: &Path, parse: impl FnOnce(&[u8]) -> Result<T, Error>) -> Result<T, FileError> {
    let parsed = std::fs::read(file).map_err(Error::from).and_then(|pem| parse(&pem));
    parsed.map_err(|cause| FileError { file: file.into(), cause })
}

/// At least one certificate.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or(Error::NoCertificate)
}

pub fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, Error> {
    // The parser's own message may quote the key.
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| Error::NoKey)
}

/// At least one root. Bundles often hold certificates that rustls cannot use, which are skipped.
pub fn roots(pem: &[u8]) -> Result<RootCertStore, Error> {
    Some(usable_roots(certificates(pem)?))
        .filter(|roots| !roots.is_empty())
        .ok_or(Error::NoCertificate)
}

/// The machine's roots as they are now, which may be none. Blocks.
pub fn read_system_roots() -> RootCertStore {
    usable_roots(rustls_native_certs::load_native_certs().certs)
}

/// The machine's roots, read on first use: that takes longer than a whole test without TLS.
pub async fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let read = async || {
        spawn_blocking(read_system_roots).await.unwrap_or_else(|_| RootCertStore::empty()).into()
    };
    ROOTS.get_or_init(read).await.clone()
}

fn usable_roots(certificates: Vec<CertificateDer<'_>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}
