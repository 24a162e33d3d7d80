//! Brings a tester's or a copy's files to this node.

use std::{fmt::Display, io, path::PathBuf};

use futures_util::TryStreamExt;
use insitu_model::TestFile;
use insitu_proto::v1::FileHash;
use insitu_trial::Refusal;

use super::RunningShare;
use crate::Agent;

impl RunningShare {
    /// A new folder with these files in it, which is removed with the share.
    pub(super) async fn lay_out(
        &self,
        agent: &Agent,
        files: Vec<TestFile>,
    ) -> Result<PathBuf, Refusal> {
        for file in &files {
            if !agent.files.has(&file.hash) {
                self.download(agent, &file.hash).await?;
            }
        }
        let (store, isolation) = (agent.files.clone(), self.isolation.clone());
        let unpack = move || {
            let folder = isolation.scratch()?;
            store.unpack(&files, &folder).map(|()| folder).map_err(Refusal::error)
        };
        tokio::task::spawn_blocking(unpack).await.map_err(Refusal::error)?
    }

    async fn download(&self, agent: &Agent, hash: &str) -> Result<(), Refusal> {
        let link = agent.link().ok_or_else(|| not_received("the coordinator is out of reach"))?;
        let request = FileHash { hash: hash.into(), token: (&self.token).into() };
        let chunks = link.agents().download(request).await;
        let chunks = chunks.map_err(|status| not_received(status.message()))?.into_inner();
        let content = chunks.map_ok(|chunk| chunk.data.into()).map_err(io::Error::other);
        agent.files.receive(hash, content).await.map_err(not_received)
    }
}

fn not_received(cause: impl Display) -> Refusal {
    Refusal::inconc(format!("the test's files did not arrive: {cause}"))
}
