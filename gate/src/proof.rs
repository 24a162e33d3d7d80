//! How a gate shows that it is what answers at an address: it signs a nonce on its public port, and
//! gives the same signature on its private socket.

use http::HeaderName;
use ring::{hmac, rand};

use crate::Error;

/// Carries the nonce in a request and the signature in the response.
pub const HEADER: HeaderName = HeaderName::from_static("x-insitu-proof");
/// Carries a token and a component in a request, and the `GateView` in the response.
pub const VIEW: HeaderName = HeaderName::from_static("x-insitu-view");

/// 128 random bits as text.
pub fn nonce() -> Result<String, Error> {
    let bytes = rand::generate::<[u8; 16]>(&rand::SystemRandom::new())
        .map_err(|_| Error::System("the system gives no random numbers".into()))?;
    Ok(hex::encode(bytes.expose()))
}

pub struct Signer(hmac::Key);

impl Signer {
    pub fn new() -> Result<Self, Error> {
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, nonce()?.as_bytes())))
    }

    pub fn sign(&self, nonce: &[u8]) -> String {
        hex::encode(hmac::sign(&self.0, nonce))
    }
}
