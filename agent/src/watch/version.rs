//! Asks an instance whether it is ready, or for its version.

use std::time::Duration;

use insitu_fetch::Request;
use insitu_model::{
    Template, invalid,
    step::{JsonPath, Selected},
};
use insitu_proto::v1::{Probe, VersionPoll};
use serde_json::Value;

use super::Witness;

const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_VERSION: usize = 200;

/// Returns the version, if one is wanted.
pub(crate) async fn probe(probe: &Probe) -> Result<String, String> {
    let ask = async {
        let request = Request::get(&probe.url).body(Vec::new()).map_err(|e| e.to_string())?;
        let reply = insitu_fetch::send(request, PATIENCE).await.map_err(|e| e.to_string())?;
        match reply.status {
            status if !status.is_success() => Err(status.to_string()),
            _ if probe.wants_version => version_in(&reply.body, probe.json_path.as_deref()),
            _ => Ok(String::new()),
        }
    };
    ask.await.map_err(|cause| format!("GET {}: {cause}", probe.url))
}

fn version_in(body: &[u8], json_path: Option<&str>) -> Result<String, String> {
    let version = match json_path {
        None => String::from_utf8_lossy(body).trim().to_owned(),
        Some(text) => {
            let path =
                text.parse::<Template>().and_then(JsonPath::try_from).map_err(|e| e.to_string())?;
            let json: Value =
                serde_json::from_slice(body).map_err(|error| format!("not JSON ({error})"))?;
            let found = match path
                .select(&json, |name| Err(invalid!("`{name}` has no value", "remove it")))
                .map_err(|e| e.to_string())?
            {
                Selected::One(found) => found,
                Selected::Many(found) => found.first().copied(),
            };
            match found {
                None | Some(Value::Null) => return Err(format!("nothing is at {text}")),
                Some(Value::String(version)) => version.clone(),
                Some(other) => other.to_string(),
            }
        }
    };
    if version.is_empty() || version.len() > LONGEST_VERSION {
        return Err(format!(
            "a version has 1 to {LONGEST_VERSION} bytes; say with `json` where it is in the reply"
        ));
    }
    Ok(version)
}

pub(super) async fn watch(poll: VersionPoll, mut witness: Witness) {
    let question = poll.probe.unwrap_or_default();
    loop {
        match probe(&question).await {
            Ok(version) => drop(witness.saw([("version".into(), version)], None)),
            Err(cause) if witness.saw([], None) => tracing::warn!("no version: {cause}"),
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_millis(poll.every_ms)).await;
    }
}
