//! Compares a component's business traffic with its baseline.

use insitu_model::{Outcome, PlannedObservation};
use insitu_observe::{CollectorTerms, Judgement, Traffic};
use insitu_proto::v1::{tap_order::Digest, tap_report::Report};
use tokio::time::{Instant, timeout_at};

use super::{NextBaseline, Observer};
use crate::{Error, scheduler::context::RunContext};

impl Observer<'_> {
    pub(super) async fn observe(
        &self,
        position: usize,
        planned: &PlannedObservation,
    ) -> Result<Option<NextBaseline>, Error> {
        let (RunContext { services, submission, live, .. }, name) = (self.context, &planned.name);
        let component =
            submission.system.components.get(name).ok_or_else(|| self.context.misfit(name))?;
        let terms = CollectorTerms {
            base_path: self.base_path(name),
            routes: component.observe.iter().flat_map(|it| it.routes.clone()).collect(),
            ready: component.ready.clone(),
        };
        let mut taps = match self.tap(name, Digest::ObserveJson(serde_json::to_vec(&terms)?)).await
        {
            Ok(taps) => taps,
            Err(error) => {
                self.end((position, planned), Outcome::default(), None, Some(&error));
                return Ok(None);
            }
        };
        let ends = Instant::now() + *planned.duration;
        while Instant::now() < ends && matches!(timeout_at(ends, taps.next()).await, Ok(Some(_))) {}
        taps.finish();
        let mut gates = vec![Traffic::default(); taps.opened.len()];
        while let Some((tap, report)) = taps.next().await {
            if let Report::DigestJson(json) = report {
                gates[tap] = serde_json::from_slice(&json)?;
            }
        }
        let (before, run) =
            (services.store.traffic_baseline(&submission.system.name, name).await?, live.id);
        let judging = move || insitu_observe::judge(&gates, before.as_ref(), run);
        let Judgement { outcome, next, lacks_baseline } =
            tokio::task::spawn_blocking(judging).await?;
        self.end((position, planned), outcome, taps.first_node(), taps.gap.as_ref());
        let next = next.filter(|_| taps.gap.is_none());
        Ok(next.map(|baseline| NextBaseline {
            component: name.clone(),
            baseline,
            is_needed: lacks_baseline,
        }))
    }
}
