//! How a client knows that it has reached its coordinator.

use std::fmt;

use rustls::{
    RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

/// The common name of the authority that a coordinator makes for itself.
pub const AUTHORITY_NAME: &str = "insitu authority";
/// That authority signs for coordinators alone under this name, so their certificates are good at
/// whatever address they are reached.
pub const CERTIFICATE_NAME: &str = "insitu-coordinator";
pub(crate) const TOKEN_PREFIX: &str = "insitu_";

/// A fleet reconnects all at once, and ring is far faster with P-256 than with rcgen's default of P-384.
pub fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// The SHA-256 fingerprint of an authority's certificate, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin(String);

impl Pin {
    pub fn of(certificate: &[u8]) -> Self {
        Self(hex::encode(ring::digest::digest(&ring::digest::SHA256, certificate)))
    }

    /// A token carries the pin, so that it is all that a client needs.
    pub fn token(&self, secret: &str) -> String {
        format!("{TOKEN_PREFIX}{secret}_{self}")
    }

    pub fn in_token(token: &str) -> Option<Self> {
        let (_, pin) = token.strip_prefix(TOKEN_PREFIX)?.split_once('_')?;
        hex::decode(pin).is_ok_and(|bytes| bytes.len() == 32).then(|| Self(pin.into()))
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug)]
pub enum Trust {
    /// The coordinator's own authority, whose certificate it sends along with its own.
    Pinned(Pin),
    /// A team's authorities, in PEM. The certificate must name the host in the address.
    Team(String),
}

impl Trust {
    pub fn in_pem(pem: &str) -> Self {
        let is_own = |certificate: &CertificateDer<'_>| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates([certificate.clone()]);
            roots.roots.iter().any(|root| root.subject.ends_with(AUTHORITY_NAME.as_bytes()))
        };
        match CertificateDer::from_pem_slice(pem.as_bytes()) {
            Ok(first) if is_own(&first) => Self::Pinned(Pin::of(&first)),
            _ => Self::Team(pem.into()),
        }
    }

    pub(crate) fn secure(
        &self,
        endpoint: Endpoint,
        tls: ClientTlsConfig,
    ) -> Result<Endpoint, tonic::transport::Error> {
        match self {
            Self::Team(pem) => endpoint.tls_config(tls.ca_certificate(Certificate::from_pem(pem))),
            Self::Pinned(pin) => {
                let pin = pin.clone();
                let verifier = insitu_tls::verifier(move |own, chain, name, now| {
                    verify_pinned(&pin, own, chain, name, now)
                });
                endpoint.tls_config_with_verifier(tls.domain_name(CERTIFICATE_NAME), verifier)
            }
        }
    }
}

/// The usual checks, with the one certificate of the chain that has the pin as their root.
fn verify_pinned(
    pin: &Pin,
    own: &CertificateDer<'_>,
    chain: &[CertificateDer<'_>],
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<(), rustls::Error> {
    const OTHER_AUTHORITY: &str = "it has another authority than the token or INSITU_CA names, \
                                   so it is another coordinator or a proxy that ends TLS, or its authority \
                                   was replaced, which takes a new token or `insitu token join --replace`";
    let position = chain.iter().position(|certificate| Pin::of(certificate) == *pin);
    let position = position.ok_or_else(|| rustls::Error::General(OTHER_AUTHORITY.into()))?;
    let mut roots = RootCertStore::empty();
    roots.add(chain[position].clone())?;
    // During a rotation each authority follows its own certificate for the key that the handshake proves.
    let key = ParsedCertificate::try_from(own)?.subject_public_key_info();
    let own = ParsedCertificate::try_from(chain[..position].last().unwrap_or(own))?;
    if own.subject_public_key_info() != key {
        return Err(rustls::Error::General(OTHER_AUTHORITY.into()));
    }
    let algorithms = insitu_tls::provider().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&own, &roots, &[], now, algorithms)?;
    verify_server_name(&own, name)
}
