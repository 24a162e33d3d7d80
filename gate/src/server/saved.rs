//! Writes that had a test's tag and were not delivered as business, though they may have been that.

use std::{collections::VecDeque, io, path::PathBuf, sync::Mutex};

use crate::{lock, proof};

const MAX_REQUESTS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

pub struct Saved {
    folder: PathBuf,
    remembered: Mutex<Remembered>,
}

#[derive(Default)]
struct Remembered {
    /// Each with its token, oldest first.
    requests: VecDeque<(String, Vec<u8>)>,
    bytes: usize,
}

impl Remembered {
    fn take(&mut self, token: &str) -> Vec<Vec<u8>> {
        let mut own = Vec::new();
        self.requests.retain_mut(|(its, request)| {
            own.extend((its == token).then(|| std::mem::take(request)));
            its != token
        });
        self.bytes -= own.iter().map(Vec::len).sum::<usize>();
        own
    }
}

impl Saved {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, remembered: Mutex::default() }
    }

    /// Keeps a request in memory only. Most are the test's own, and are never needed.
    pub fn remember(&self, token: &str, request: Vec<u8>) {
        let Remembered { requests, bytes } = &mut *lock(&self.remembered);
        *bytes += request.len();
        requests.push_back((token.into(), request));
        while (*bytes > MAX_BYTES || requests.len() > MAX_REQUESTS)
            && let Some((_, oldest)) = requests.pop_front()
        {
            *bytes -= oldest.len();
        }
    }

    /// The tag has outlasted its test, so a task may have had it on business requests all along.
    pub async fn save_remembered(&self, token: &str) {
        let own = lock(&self.remembered).take(token);
        let count = own.len();
        for request in own {
            if let Err(error) = self.save(request).await {
                return tracing::error!(
                    "cannot save requests in {}: {error}",
                    self.folder.display()
                );
            }
        }
        if count > 0 {
            tracing::error!(
                "{count} earlier writes with this tag were taken for the test's, and are saved in {}",
                self.folder.display()
            );
        }
    }

    /// The files' names sort by time.
    pub async fn save(&self, request: Vec<u8>) -> io::Result<PathBuf> {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let file =
            self.folder.join(format!("{now}-{:.8}", proof::nonce().map_err(io::Error::other)?));
        tokio::fs::create_dir_all(&self.folder).await?;
        tokio::fs::write(&file, request).await?;
        Ok(file)
    }
}
