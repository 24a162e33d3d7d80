//! The bounded record of what a tree prints.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::io::{AsyncRead, AsyncReadExt};

/// Of each stream, this many last bytes are kept.
pub const OUTPUT_LIMIT: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether the beginning of `stdout` was dropped.
    pub stdout_cut: bool,
    pub stderr_cut: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Recording(Arc<Mutex<Tail>>);

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    cut: bool,
}

impl Recording {
    pub async fn record(self, stream: Option<impl AsyncRead + Unpin>) {
        let Some(mut stream) = stream else { return };
        let mut chunk = vec![0; 16 << 10];
        while let Ok(length @ 1..) = stream.read(&mut chunk).await {
            let mut tail = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let excess = (tail.bytes.len() + length).saturating_sub(OUTPUT_LIMIT);
            tail.bytes.drain(..excess);
            tail.bytes.extend(&chunk[..length]);
            tail.cut |= excess > 0;
        }
    }

    /// The bytes so far, and whether earlier ones were dropped.
    pub fn read(&self) -> (Vec<u8>, bool) {
        let tail = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (tail.bytes.clone().into(), tail.cut)
    }
}
