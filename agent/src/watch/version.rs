//! Asks an instance for its version, again and again.

use std::time::Duration;

use insitu_proto::v1::{VersionPoll, probe_result::Outcome};

use super::{Reporter, probe};

pub(super) async fn watch(poll: VersionPoll, mut reporter: Reporter) {
    let question = poll.probe.unwrap_or_default();
    loop {
        match probe(&question).await {
            Outcome::Version(version) => drop(reporter.saw([("version".into(), version)], None)),
            other if reporter.saw([], None) => {
                tracing::warn!("no version: GET {}: {other:?}", question.url)
            }
            _ => {}
        }
        tokio::time::sleep(Duration::from_millis(poll.every_ms)).await;
    }
}
