//! TLS errors in plain words.

use std::{error::Error as StdError, io};

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

pub struct Explanation {
    pub words: String,
    /// Another client may well get through, so this says nothing against the server.
    pub is_own_limit: bool,
}

/// `None` unless this is a TLS error, or an I/O error that holds one.
pub fn explain(error: &(dyn StdError + 'static)) -> Option<Explanation> {
    let error: &Error = match error.downcast_ref::<io::Error>() {
        Some(outer) => outer.get_ref()?.downcast_ref()?,
        None => error.downcast_ref()?,
    };
    let (words, is_own_limit) = match error {
        Error::InvalidCertificate(error) => return Some(of_certificate(error)),
        Error::InvalidMessage(_) => ("the server does not speak TLS at this port", false),
        Error::AlertReceived(Alert::CertificateRequired) => {
            ("the server asks for a client certificate; give `tls.cert` and `tls.key`", false)
        }
        Error::AlertReceived(
            Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate,
        ) => ("the server does not accept the client's certificate", false),
        Error::AlertReceived(Alert::UnrecognisedName) => {
            ("the server does not know this name; set `tls.server_name`", false)
        }
        Error::AlertReceived(Alert::NoApplicationProtocol) | Error::NoApplicationProtocol => {
            ("the server does not offer this version of HTTP", false)
        }
        Error::PeerIncompatible(_)
        | Error::AlertReceived(
            Alert::ProtocolVersion | Alert::HandshakeFailure | Alert::InsufficientSecurity,
        ) => (
            "the server wants a client certificate, or has no TLS 1.2 or 1.3 with a cipher that insitu has",
            true,
        ),
        _ => return None,
    };
    Some(Explanation { words: words.into(), is_own_limit })
}

fn of_certificate(error: &Certificate) -> Explanation {
    const UNTRUSTED: &str = "is not signed by a trusted authority; name that, or a self-signed \
                             certificate itself, under `tls.ca`";
    let said = |words: &str, is_own_limit| Explanation {
        words: format!("the server's certificate {words}"),
        is_own_limit,
    };
    match error {
        Certificate::UnknownIssuer | Certificate::BadSignature => said(UNTRUSTED, false),
        // rustls gives no variant of its own to a self-signed authority that serves.
        Certificate::Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
            said(UNTRUSTED, false)
        }
        Certificate::Expired | Certificate::ExpiredContext { .. } => said("has expired", false),
        Certificate::NotValidYet | Certificate::NotValidYetContext { .. } => {
            said("is not valid yet; check the clocks", false)
        }
        Certificate::Revoked => said("is revoked", false),
        Certificate::NotValidForNameContext { expected, presented } => {
            let names = presented.iter().map(|name| {
                let inner = name.split_once('(').map_or(name.as_str(), |(_, inner)| inner);
                inner.trim_matches([')', '"'])
            });
            let (expected, names) = (expected.to_str(), Vec::from_iter(names).join(", "));
            let listed = if names.is_empty() { "no subjectAltName" } else { &names };
            let words =
                format!("is not valid for {expected}: it lists {listed}; see `tls.server_name`");
            said(&words, names.is_empty())
        }
        Certificate::InvalidPurpose | Certificate::InvalidPurposeContext { .. } => {
            said("is not one for a server", false)
        }
        other => {
            said(&format!("has a form or an algorithm that insitu cannot check ({other})"), true)
        }
    }
}
