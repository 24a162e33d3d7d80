//! Whether an instance that has just had the probe's tag puts it on a request that has none.

use std::time::Duration;

use insitu_fetch::Request;
use insitu_model::{
    step::Tls,
    tag::{RELAYED_ECHO, TEST},
};
use insitu_trial::ProbeShare;

use super::RunningShare;

const PATIENCE: Duration = Duration::from_secs(3);
/// One further sighting at a gate may be a late call of the tagged probe.
const CONFIRMATIONS: u32 = 2;

impl RunningShare {
    pub(super) async fn keeps_tag(&self, probe: &ProbeShare, tls: &Tls) -> bool {
        // The tagged probe accounts for one sighting at least.
        let mut before = vec![1; probe.callee_gates.len()];
        for _ in 0..=CONFIRMATIONS {
            if self.echoes_untagged(probe, tls).await {
                return true;
            }
            let views = self.views(probe.callee_gates.clone()).await.into_iter();
            let counts = views.map(|view| view.unwrap_or_default().counts);
            let now: Vec<_> = counts.map(|counts| counts.tagged + counts.refused).collect();
            if now.iter().zip(&before).all(|(now, before)| now <= before) {
                return false;
            }
            before = now;
        }
        true
    }

    async fn echoes_untagged(
        &self,
        ProbeShare { address, paths, .. }: &ProbeShare,
        tls: &Tls,
    ) -> bool {
        let Some((path, host)) = paths.first().zip(address.host_name()) else { return false };
        let origin = address.uri().to_string();
        let url = format!("{}{}{path}", origin.trim_end_matches('/'), address.base_path());
        let mut request = Request::get(url).header("host", host.to_string());
        if address.is_tls() {
            // The tagged probe has just used these settings.
            let Ok(client) = insitu_tester::node_client(tls).await else { return false };
            request = request.extension(client);
        }
        let Ok(request) = request.header("user-agent", "insitu").body(Vec::new()) else {
            return false;
        };
        insitu_fetch::send_ignoring_body(request, PATIENCE).await.is_ok_and(|reply| {
            let mut echoes =
                [TEST, RELAYED_ECHO].into_iter().flat_map(|it| reply.headers.get_all(it));
            echoes.any(|echo| echo.to_str().is_ok_and(|it| it.contains(self.token.as_str())))
        })
    }
}
