//! Asks an instance for its version, again and again.

use std::time::Duration;

use insitu_proto::v1::{Unready, VersionPoll, probe_result::Outcome};

use super::{Reporter, probe};

pub(super) async fn watch(poll: VersionPoll, mut reporter: Reporter) {
    let question = poll.probe.unwrap_or_default();
    let every = Duration::from_millis(poll.every_ms);
    loop {
        let (why, is_down) = match probe(&question).await {
            Outcome::Version(version) => {
                reporter.saw([("version".into(), version)], None);
                tokio::time::sleep(every).await;
                continue;
            }
            Outcome::Status(status) => (format!("status {status}"), status >= 500),
            Outcome::Refused(why) => (why, true),
            Outcome::Unreadable(why) | Outcome::Unknown(why) => (why, false),
        };
        let why = format!("GET {}: {why}", question.url);
        if reporter.saw([], Some(Unready { why: why.clone(), is_down, has_crashed: is_down })) {
            tracing::warn!("no version: {why}");
        }
        tokio::time::sleep(every).await;
    }
}
