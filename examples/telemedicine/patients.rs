//! Business traffic, and the audit that shows it came to no harm.

use std::{collections::BTreeMap, time::Duration};

use hyper::HeaderMap;
use serde_json::json;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{Result, deployment::Deployment, web};

/// What a patient's device sends in turn: its urgency, and who must end up with a record of it.
const MESSAGES: [(Option<&str>, &[&str]); 4] = [
    (Some("low"), &["alarm", "nurse"]),
    (Some("medium"), &["alarm", "doctor"]),
    (Some("high"), &["alarm", "hospital"]),
    (None, &["archive"]),
];

/// A request's id, who must have it, and how it went.
type Sent = (String, &'static [&'static str], Result<()>);

pub struct Patients {
    stop: CancellationToken,
    sending: JoinHandle<Vec<Sent>>,
}

impl Patients {
    pub fn start(deployment: &Deployment) -> Self {
        let (help, vitals) =
            (deployment.address("alarm") + "/help", deployment.address("archive") + "/records");
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let sending = tokio::spawn(async move {
            let mut requests = JoinSet::new();
            for (number, (urgency, keepers)) in MESSAGES.into_iter().cycle().enumerate() {
                let (id, url) = (
                    format!("patient-{number}"),
                    if urgency.is_some() { help.clone() } else { vitals.clone() },
                );
                requests.spawn(async move {
                    let sent = web::post(
                        &url,
                        HeaderMap::new(),
                        &json!({ "id": id, "urgency": urgency, "pulse": 90 }),
                    )
                    .await;
                    (id, keepers, sent.map(drop))
                });
                if stopped
                    .run_until_cancelled(tokio::time::sleep(Duration::from_millis(10)))
                    .await
                    .is_none()
                {
                    break;
                }
            }
            requests.join_all().await
        });
        Self { stop, sending }
    }

    /// Stops the traffic, and compares every service's records with what the patients sent.
    pub async fn audit(self, deployment: &Deployment) -> Result<()> {
        self.stop.cancel();
        let sent = self.sending.await?;
        let failed: Vec<_> =
            sent.iter().filter_map(|(_, _, outcome)| outcome.as_ref().err()).collect();
        println!("{} requests sent, {} failed", sent.len(), failed.len());

        let mut expected = BTreeMap::<&str, Vec<&str>>::new();
        for (id, keepers, _) in &sent {
            keepers.iter().for_each(|keeper| expected.entry(keeper).or_default().push(id));
        }
        let mut all_match = true;
        for (service, mut expected) in expected {
            let mut kept: Vec<String> = serde_json::from_value(
                web::get(&(deployment.address(service) + "/records")).await?,
            )?;
            let from_tests = kept.iter().filter(|id| !id.starts_with("patient-")).count();
            println!(
                "{service:9} {} business records of {} sent, {from_tests} test records",
                kept.len() - from_tests,
                expected.len()
            );
            kept.sort();
            expected.sort();
            all_match &= kept == expected;
        }
        match failed.first() {
            Some(error) => Err(format!("a patient's request failed: {error}").into()),
            None if !all_match => {
                Err("the business records differ from what the patients sent".into())
            }
            None => {
                println!("No business request failed, and no test record is in business data.");
                Ok(())
            }
        }
    }
}
