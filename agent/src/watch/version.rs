//! Asks an instance whether it is ready, or for its version.

use std::{error::Error, time::Duration};

use insitu_fetch::Request;
use insitu_model::{
    Template, invalid,
    step::{JsonPath, Selected},
};
use insitu_proto::v1::{Probe, VersionPoll};
use serde_json::Value;

use super::Reporter;

const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_VERSION: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("GET {url}: {cause}")]
pub(crate) struct ProbeError {
    url: String,
    cause: Box<dyn Error + Send + Sync>,
}

/// Returns the version, if one is wanted.
pub(crate) async fn probe(probe: &Probe) -> Result<String, ProbeError> {
    let ask = async {
        let reply =
            insitu_fetch::send(Request::get(&probe.url).body(Vec::new())?, PATIENCE).await?;
        match reply.status {
            status if !status.is_success() => Err(status.to_string().into()),
            _ if probe.wants_version => version_in(&reply.body, probe.json_path.as_deref()),
            _ => Ok(String::new()),
        }
    };
    ask.await.map_err(|cause| ProbeError { url: probe.url.clone(), cause })
}

fn version_in(
    body: &[u8],
    json_path: Option<&str>,
) -> Result<String, Box<dyn Error + Send + Sync>> {
    let version = match json_path {
        None => String::from_utf8_lossy(body).trim().to_owned(),
        Some(text) => {
            let path = JsonPath::try_from(text.parse::<Template>()?)?;
            let json: Value =
                serde_json::from_slice(body).map_err(|error| format!("not JSON ({error})"))?;
            let found = match path
                .select(&json, |name| Err(invalid!("`{name}` has no value", "remove it")))?
            {
                Selected::One(found) => found,
                Selected::Many(found) => found.first().copied(),
            };
            match found {
                None | Some(Value::Null) => return Err(format!("nothing is at {text}").into()),
                Some(Value::String(version)) => version.clone(),
                Some(other) => other.to_string(),
            }
        }
    };
    if version.is_empty() || version.len() > LONGEST_VERSION {
        let limit = format!(
            "a version has 1 to {LONGEST_VERSION} bytes; say with `json` where it is in the reply"
        );
        return Err(limit.into());
    }
    Ok(version)
}

pub(super) async fn watch(poll: VersionPoll, mut reporter: Reporter) {
    let question = poll.probe.unwrap_or_default();
    loop {
        match probe(&question).await {
            Ok(version) => drop(reporter.saw([("version".into(), version)], None)),
            Err(cause) if reporter.saw([], None) => tracing::warn!("no version: {cause}"),
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_millis(poll.every_ms)).await;
    }
}
