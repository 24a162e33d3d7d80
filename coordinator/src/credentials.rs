//! The token and certificates that a coordinator makes for itself on its first start.

use std::{fs, sync::Arc};

use insitu_proto::CERTIFICATE_NAME;
use insitu_state::{Home, write_private};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::Error;

fn unusable(cause: impl ToString) -> Error {
    Error::Credentials(cause.to_string())
}

pub(crate) fn token(home: &Home) -> Result<String, Error> {
    home.folder("coordinator")?;
    let path = home.token_file();
    if !path.exists() {
        write_private(&path, &insitu_state::random_token()?)?;
    }
    let token =
        fs::read_to_string(&path).map_err(insitu_state::Error::at(&path))?.trim().to_owned();
    if token.len() < 16 {
        return Err(unusable(format!(
            "{} is too short to be safe; delete it to get a new one",
            path.display()
        )));
    }
    write_private(&path.with_file_name("trigger-token"), &trigger_token(&token))?;
    Ok(token)
}

/// For pipelines, which may ask for runs and nothing else. It changes when the token does.
pub(crate) fn trigger_token(token: &str) -> String {
    insitu_state::content_hash(format!("trigger {token}").as_bytes())
}

pub(crate) fn tls(home: &Home) -> Result<Arc<ServerConfig>, Error> {
    let identity = home.folder("coordinator")?.join("identity.pem");
    if !identity.exists() || !home.authority_file().exists() {
        let (authority, own) = issue().map_err(unusable)?;
        write_private(&home.authority_file(), &authority)?;
        write_private(&identity, &own)?;
    }
    let certificate = CertificateDer::from_pem_file(&identity).map_err(unusable)?;
    let key = PrivateKeyDer::from_pem_file(&identity).map_err(unusable)?;
    // ring has no post-quantum key exchange, but it builds with a C compiler alone.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .map_err(unusable)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// (The authority's certificate, the server's certificate and key). The authority's key is dropped,
/// so it can never vouch for anyone else.
fn issue() -> Result<(String, String), rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "insitu authority");
    let authority_key = KeyPair::generate()?;
    let authority_pem = authority.self_signed(&authority_key)?.pem();

    let mut server = CertificateParams::new(
        [CERTIFICATE_NAME, "localhost", "127.0.0.1", "::1"].map(String::from),
    )?;
    server.distinguished_name.push(DnType::CommonName, CERTIFICATE_NAME);
    let key = KeyPair::generate()?;
    let certificate = server.signed_by(&key, &Issuer::new(authority, authority_key))?;
    Ok((authority_pem, certificate.pem() + &key.serialize_pem()))
}
