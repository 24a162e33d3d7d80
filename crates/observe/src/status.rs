//! How a request was answered.

use std::fmt;

use serde::{Deserialize, Serialize};

const GRPC: u16 = 1000;
const GRPC_NAMES: &str = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND \
    ALREADY_EXISTS PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE \
    UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
/// Those that OpenTelemetry's conventions count as the server's fault.
const GRPC_SERVER_ERRORS: [u16; 6] = [2, 4, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Status(u16);

impl Status {
    /// The reply began, and the component did not finish it.
    pub const BROKEN_OFF: Self = Self(0);
    /// There was no reply by the time that the caller left, or the observation ended.
    pub const UNANSWERED: Self = Self(1);
    /// It depends on the caller's cache.
    pub(crate) const NOT_MODIFIED: Self = Self(304);

    pub fn http(code: u16) -> Self {
        Self(code.clamp(100, GRPC - 1))
    }

    /// gRPC has a code that it does not know read as UNKNOWN.
    pub fn grpc(code: u8) -> Self {
        Self(GRPC + if code <= 16 { code.into() } else { 2 })
    }

    pub fn is_success(self) -> bool {
        matches!(self.0, 100..400 | GRPC)
    }

    pub(crate) fn is_error(self) -> bool {
        match self.0.checked_sub(GRPC) {
            Some(code) => GRPC_SERVER_ERRORS.contains(&code),
            None => !matches!(self.0, 100..500),
        }
    }

    /// The request was at fault, as far as the status says.
    pub(crate) fn is_rejection(self) -> bool {
        !self.is_success() && !self.is_error()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, self.0.checked_sub(GRPC)) {
            (Self::BROKEN_OFF, _) => f.write_str("broken off"),
            (Self::UNANSWERED, _) => f.write_str("no reply"),
            (_, Some(code)) => f.write_str(GRPC_NAMES.split(' ').nth(code.into()).unwrap_or("?")),
            (_, None) => self.0.fmt(f),
        }
    }
}
