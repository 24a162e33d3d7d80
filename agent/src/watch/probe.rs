//! Sends one untagged GET to an instance, and reports what happened without judging it.

use std::{error::Error, time::Duration};

use insitu_fetch::{Reply, Request, StatusCode};
use insitu_model::{
    Template, invalid,
    step::{JsonPath, Selected},
};
use insitu_proto::v1::{Probe, probe_result::Outcome};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_VERSION: usize = 200;

pub(crate) async fn probe(probe: &Probe) -> Outcome {
    let mut request = Request::get(&probe.url).header("user-agent", "insitu");
    if let Some(host) = &probe.host {
        request = request.header("host", host);
    }
    if let Some(tls) = &probe.tls {
        match tls_client(tls).await {
            Ok(client) => request = request.extension(client),
            Err(why) => return Outcome::Unknown(why),
        }
    }
    let reply = match request.body(Vec::new()) {
        Ok(request) if probe.wants_version => insitu_fetch::send(request, PATIENCE).await,
        Ok(request) => insitu_fetch::send_ignoring_body(request, PATIENCE).await,
        Err(error) => return Outcome::Unknown(error.to_string()),
    };
    match reply {
        Ok(reply) => read(probe, &reply),
        Err(insitu_fetch::Error::Refused(why)) => Outcome::Refused(why),
        Err(insitu_fetch::Error::Unreadable(why)) => Outcome::Unreadable(why),
        Err(error) => Outcome::Unknown(error.to_string()),
    }
}

async fn tls_client(json: &str) -> Result<insitu_proto::tls::Client, String> {
    let tls = serde_json::from_str(json).map_err(|error| format!("cannot read `tls`: {error}"))?;
    insitu_tester::node_client(&tls).await.map_err(|error| error.reason)
}

fn read(probe: &Probe, reply: &Reply) -> Outcome {
    // Of a gate's own replies, only a 502 is about the component behind it.
    let from_gate = ["x-insitu-refused", "x-insitu-failed"].map(|name| reply.headers.get(name));
    if let Some(why) = from_gate.into_iter().flatten().next()
        && reply.status != StatusCode::BAD_GATEWAY
    {
        let why = String::from_utf8_lossy(why.as_bytes());
        return Outcome::Unknown(format!("its gate answered in its place: {why}"));
    }
    if !probe.wants_version || !reply.status.is_success() {
        return Outcome::Status(reply.status.as_u16().into());
    }
    match version_in(&reply.body, probe.json_path.as_deref()) {
        Ok(version) => Outcome::Version(version),
        Err(why) => Outcome::Unreadable(why.to_string()),
    }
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
