//! Trusts the certificates that a user names: as authorities, and each as a server's own.

use std::sync::Arc;

use rustls::{
    CertificateError, RootCertStore,
    client::{
        danger::ServerCertVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::parse_x509_certificate;

use crate::{Error, certificates, provider, roots, verifier};

/// `openssl req -x509` marks its certificate as an authority, which rustls refuses for a server.
/// `more` are trusted too, but only as authorities.
pub fn trusting(pem: &[u8], more: &RootCertStore) -> Result<Arc<dyn ServerCertVerifier>, Error> {
    let (named, mut roots) = (certificates(pem)?, roots(pem)?);
    roots.extend(more.roots.iter().cloned());
    let algorithms = provider().signature_verification_algorithms.all;
    Ok(verifier(move |own, chain, name, now| {
        if named.iter().any(|named| named == own) {
            return check_named(own, name, now);
        }
        let own = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(&own, &roots, chain, now, algorithms)?;
        verify_server_name(&own, name)
    }))
}

fn check_named(
    own: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<(), rustls::Error> {
    let (_, parsed) = parse_x509_certificate(own).map_err(|_| CertificateError::BadEncoding)?;
    let (validity, now) = (parsed.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    } else if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    // As OpenSSL does, for a certificate that lists no other names.
    let mut common_names = parsed.subject().iter_common_name().filter_map(|it| it.as_str().ok());
    if matches!(parsed.subject_alternative_name(), Ok(None))
        && common_names.any(|common| common.eq_ignore_ascii_case(&name.to_str()))
    {
        return Ok(());
    }
    verify_server_name(&ParsedCertificate::try_from(own)?, name)
}

/// In Unix time.
pub fn expiry(certificate: &CertificateDer<'_>) -> Option<i64> {
    Some(parse_x509_certificate(certificate).ok()?.1.validity().not_after.timestamp())
}
