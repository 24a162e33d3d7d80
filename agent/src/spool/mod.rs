//! Results on disk, for a coordinator that is away. They outlast a restart of the agent.

mod format_1;

use std::{collections::HashSet, fs, io, path::PathBuf, time::Duration};

use insitu_model::Token;
use insitu_state::{Home, content_hash, write_private};
use insitu_trial::Report;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(crate) struct ResultSpool {
    folder: PathBuf,
    tokens: Mutex<HashSet<Token>>,
}

impl ResultSpool {
    /// Drops the results that nobody has collected in a week.
    pub fn open(home: &Home, node: &str) -> Result<Self, insitu_state::Error> {
        let folder = home.folder(&format!("results/{}", content_hash(node.as_bytes())))?;
        let mut tokens = HashSet::new();
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if age().is_some_and(|age| age > KEPT_FOR) {
                let _ = fs::remove_file(entry.path());
            }
            let report = fs::read(entry.path()).ok().and_then(|content| decode(&content));
            tokens.extend(report.map(|report| report.token));
        }
        Ok(Self { folder, tokens: tokens.into() })
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.tokens.lock().iter().cloned().collect()
    }

    pub fn has(&self, token: &Token) -> bool {
        self.tokens.lock().contains(token)
    }

    pub async fn put(&self, report: Report) -> io::Result<()> {
        let (file, content) = (self.file(&report.token), serde_json::to_vec(&report)?);
        spawn_blocking(move || write_private(&file, content)).await?.map_err(io::Error::other)?;
        self.tokens.lock().insert(report.token);
        Ok(())
    }

    pub async fn get(&self, token: &Token) -> Option<Report> {
        decode(&tokio::fs::read(self.file(token)).await.ok()?)
    }

    /// A file that cannot be removed is offered again after the agent's next start.
    pub fn remove(&self, token: &Token) {
        if self.tokens.lock().remove(token) {
            tokio::spawn(tokio::fs::remove_file(self.file(token)));
        }
    }

    fn file(&self, token: &Token) -> PathBuf {
        self.folder.join(content_hash(token.as_str().as_bytes()))
    }
}

fn decode(content: &[u8]) -> Option<Report> {
    serde_json::from_slice(content).ok().or_else(|| format_1::decode(content))
}
