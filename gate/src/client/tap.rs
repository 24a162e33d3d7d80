//! Receives copies of a gate's business exchanges.

use insitu_proto::{
    gate::Proof,
    v1::{Exchanges, TapTerms},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

use super::{Control, PATIENCE, versioned, within};
use crate::Error;

/// Dropping this, or the death of the process, closes the tap.
#[derive(Debug)]
pub struct Tap {
    requests: Option<mpsc::UnboundedSender<TapTerms>>,
    batches: Streaming<Exchanges>,
}

impl Control {
    /// Tells this gate's process from all others. Gates on two nodes may have the same id.
    pub async fn identity(&self) -> Result<String, Error> {
        let question = Proof { text: "identity".into() };
        within(PATIENCE, async { Ok(self.client.clone().prove(question).await?.into_inner().text) })
            .await
    }

    /// Each business request that comes after this returns is copied, or counted as missed.
    pub async fn tap(&self, terms: TapTerms) -> Result<Tap, Error> {
        self.check_version()?;
        let (requests, outgoing) = mpsc::unbounded_channel();
        requests.send(terms).ok();
        let (outgoing, mut client) = (UnboundedReceiverStream::new(outgoing), self.client.clone());
        within(PATIENCE, async {
            let opened = client.tap(versioned(outgoing)).await.map_err(|it| match it.code() {
                Code::ResourceExhausted => Error::Busy(it.message().into()),
                _ => it.into(),
            });
            let mut batches = opened?.into_inner();
            batches.message().await?;
            Ok(Tap { requests: Some(requests), batches })
        })
        .await
    }
}

impl Tap {
    /// One comes at least twice a second. Absent after the last one, which follows [`Self::finish`].
    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Option<Exchanges>, Error> {
        within(PATIENCE, async { Ok(self.batches.message().await?) }).await
    }

    pub fn finish(&mut self) {
        self.requests = None;
    }
}
