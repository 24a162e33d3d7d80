//! What came back, in one form for every protocol.

use std::{fmt, fmt::Write, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use insitu_model::{Case, KeptReply, Mismatch};

use crate::error::StepError;

/// The most that is read of one body, before and after it is decompressed.
pub const BODY_LIMIT: usize = 8 << 20;

/// These hold credentials that were got with a secret, and so are as good as one.
const PRIVATE_HEADERS: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "set-cookie"];

pub fn too_large(what: &str) -> StepError {
    StepError::inconc(format!("{what} is larger than the limit of 8 MiB, so it was not judged"))
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: Status,
    pub headers: HeaderMap,
    /// Of the HTTP request that it answers.
    pub path: String,
    /// A body, a payload, messages as JSON, or a program's standard output.
    pub body: Bytes,
    pub stderr: Bytes,
    /// Whether only the end of `body` is here.
    pub body_cut: bool,
    pub stderr_cut: bool,
    pub elapsed: Duration,
    /// Whether receiving this reply counts as a check by itself.
    pub is_evidence: bool,
    /// What is wrong with it by the rules of its protocol, whatever the step expects.
    pub faults: Vec<Mismatch>,
    /// The results of a suite.
    pub cases: Vec<Case>,
}

impl Reply {
    /// Absent unless it is HTTP's.
    pub fn kept(&self) -> Option<KeptReply> {
        let Status::Http(status) = self.status else { return None };
        let headers = self.headers.iter().map(|(name, value)| {
            (name.as_str().into(), String::from_utf8_lossy(value.as_bytes()).into())
        });
        Some(KeptReply::new(status.as_u16(), headers.collect(), Some(&self.body)))
    }
}

#[derive(Clone, Debug, Default)]
pub enum Status {
    #[default]
    Absent,
    Http(StatusCode),
    Grpc(tonic::Code, String),
    Exit(i32),
}

impl Status {
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Absent => None,
            Self::Http(status) => Some(status.as_u16().into()),
            Self::Grpc(code, _) => Some(*code as i32),
            Self::Exit(code) => Some(*code),
        }
    }

    pub fn is_success(&self) -> bool {
        match self {
            Self::Http(status) => status.is_success(),
            other => other.code().is_none_or(|code| code == 0),
        }
    }

    /// Whether it says that what was asked for is not there.
    pub fn is_not_found(&self) -> bool {
        matches!(
            self,
            Self::Http(StatusCode::NOT_FOUND | StatusCode::GONE)
                | Self::Grpc(tonic::Code::NotFound, _)
        )
    }

    /// Whether it says that the request was refused or went wrong, and so was not answered.
    pub fn is_error(&self) -> bool {
        !self.is_not_found()
            && match self {
                Self::Http(status) => status.as_u16() >= 400,
                Self::Grpc(..) => !self.is_success(),
                Self::Absent | Self::Exit(_) => false,
            }
    }

    /// Whether a test means this status by `404`, `4xx` or `NOT_FOUND`.
    pub fn matches_name(&self, name: &str) -> bool {
        let name = name.trim().replace(['_', ' '], "").to_lowercase();
        self.code().is_some_and(|code| name == code.to_string())
            || match self {
                Self::Http(status) => name == format!("{}xx", status.as_u16() / 100),
                Self::Grpc(code, _) => name == format!("{code:?}").to_lowercase(),
                Self::Absent | Self::Exit(_) => false,
            }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => Ok(()),
            Self::Http(status) => status.as_u16().fmt(f),
            Self::Grpc(code, message) if message.is_empty() => write!(f, "{code:?}"),
            Self::Grpc(code, message) => write!(f, "{code:?} ({message})"),
            Self::Exit(code) => code.fmt(f),
        }
    }
}

pub fn show_headers(headers: &HeaderMap) -> String {
    headers.iter().fold(String::new(), |mut text, (name, value)| {
        let is_private = PRIVATE_HEADERS.contains(&name.as_str());
        let value = if is_private { b"***" } else { value.as_bytes() };
        let _ = writeln!(text, "{name}: {}", String::from_utf8_lossy(value));
        text
    })
}

pub fn show_time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2}s"),
        seconds @ 0.01.. => format!("{:.0}ms", seconds * 1000.0),
        seconds => format!("{:.2}ms", seconds * 1000.0),
    }
}
