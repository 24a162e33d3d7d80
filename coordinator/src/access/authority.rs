//! The certificate authority that the coordinators of one store share.

use std::time::{Duration, SystemTime};

use insitu_proto::{AUTHORITY_NAME, CERTIFICATE_NAME, Pin};
use insitu_store::{Record, Store};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use super::unusable;
use crate::Error;

const DAY: u64 = 24 * 60 * 60;
const OWN_LIFETIME: Duration = Duration::from_secs(30 * 365 * DAY);
const SERVER_LIFETIME: Duration = Duration::from_secs(90 * DAY);
/// Certificates start in the past, for clocks that are behind.
const BACKDATING: Duration = Duration::from_secs(DAY);

/// In PEM.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    certificate: String,
    key: String,
    /// The one that it replaces, until that is retired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<Box<Stored>>,
}

impl Record for Stored {
    const KIND: &str = "authority";
}

pub(super) struct Authority {
    pem: String,
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    previous: Option<Box<Self>>,
}

fn valid_for(lifetime: Duration, name: &str, mut terms: CertificateParams) -> CertificateParams {
    terms.not_before = (SystemTime::now() - BACKDATING).into();
    terms.not_after = (SystemTime::now() + lifetime.min(OWN_LIFETIME)).into();
    terms.distinguished_name.push(DnType::CommonName, name);
    terms
}

fn create() -> Result<Stored, rcgen::Error> {
    let mut terms = valid_for(OWN_LIFETIME, AUTHORITY_NAME, CertificateParams::default());
    terms.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    terms.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = insitu_proto::new_key()?;
    Ok(Stored {
        certificate: terms.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
        previous: None,
    })
}

impl Authority {
    /// The first process to ask makes it.
    pub async fn load(store: &Store) -> Result<Self, Error> {
        let or_create = |found: Option<Stored>| found.map_or_else(create, Ok).map_err(unusable);
        Self::read(store.change_access("", or_create).await?)
    }

    pub async fn rotate(store: &Store) -> Result<(), Error> {
        let rotate = |old: Option<Stored>| match old {
            Some(Stored { previous: Some(_), .. }) => Err(Error::Conflict(
                "the last rotation is not over; end it with `insitu authority retire`".into(),
            )),
            old => Ok(Stored { previous: old.map(Box::new), ..create().map_err(unusable)? }),
        };
        store.change_access("", rotate).await.map(drop)
    }

    pub async fn retire(store: &Store) -> Result<(), Error> {
        let retire = |found: Option<Stored>| match found {
            Some(found) if found.previous.is_some() => Ok(Stored { previous: None, ..found }),
            _ => Err(Error::Conflict(
                "there is only one authority; `insitu authority rotate` makes the next".into(),
            )),
        };
        store.change_access("", retire).await.map(drop)
    }

    pub fn read(Stored { certificate: pem, key, previous }: Stored) -> Result<Self, Error> {
        let previous = previous.map(|previous| Self::read(*previous).map(Box::new)).transpose()?;
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(unusable)?;
        let issuer =
            KeyPair::from_pem(&key).and_then(|key| Issuer::from_ca_cert_der(&certificate, key));
        Ok(Self { issuer: issuer.map_err(unusable)?, certificate, pem, previous })
    }

    /// This one first.
    fn valid(&self) -> impl DoubleEndedIterator<Item = &Self> {
        [self].into_iter().chain(self.previous.as_deref())
    }

    /// Of those that are valid.
    pub fn pem(&self) -> String {
        self.valid().map(|it| it.pem.as_str()).collect()
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateDer<'static>> {
        self.valid().map(|it| it.certificate.clone())
    }

    pub fn previous_pin(&self) -> Option<Pin> {
        self.previous.as_ref().map(|previous| previous.pin())
    }

    pub fn pin(&self) -> Pin {
        Pin::of(&self.certificate)
    }

    /// A chain that ends with the authority, for clients that know only its pin, and the chain's key.
    /// During a rotation the old authority's comes first, and then the new one's for the same key.
    pub fn certify_server(
        &self,
        hosts: &[String],
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let usual = [CERTIFICATE_NAME, "localhost", "127.0.0.1", "::1"].map(String::from);
        let terms = CertificateParams::new([&usual, hosts].concat()).map_err(unusable)?;
        let terms = valid_for(SERVER_LIFETIME, CERTIFICATE_NAME, terms);
        let key = insitu_proto::new_key().map_err(unusable)?;
        let mut chain = Vec::new();
        for authority in self.valid().rev() {
            let own = authority.sign(terms.clone(), ExtendedKeyUsagePurpose::ServerAuth, &key)?;
            chain.extend([own.into(), authority.certificate.clone()]);
        }
        Ok((chain, key.into()))
    }

    /// It names no host and is for clients only, so no node can pose as a coordinator.
    pub fn certify_node(
        &self,
        node: &str,
        key: &impl PublicKeyData,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let terms = valid_for(lifetime, node, CertificateParams::default());
        Ok(self.sign(terms, ExtendedKeyUsagePurpose::ClientAuth, key)?.pem())
    }

    fn sign(
        &self,
        mut terms: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key: &impl PublicKeyData,
    ) -> Result<Certificate, Error> {
        terms.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        terms.extended_key_usages = vec![purpose];
        terms.use_authority_key_identifier_extension = true;
        terms.signed_by(key, &self.issuer).map_err(unusable)
    }
}
