//! Passes a component's business exchanges on to a client. Nothing of them is stored.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use insitu_model::{System, suggest};
use insitu_proto::v1::{Exchanges, TapRequest, tap_report::Report};
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::{Answers, Api};
use crate::{
    Error,
    registry::{TapError, Taps},
};

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

struct Recording {
    taps: Taps,
    began: Instant,
    /// Absent once the taps were asked to finish.
    ends: Option<Instant>,
    /// By tap, on the recording's clock.
    until_micros: Vec<u64>,
}

pub(super) async fn start(api: &Api, request: TapRequest) -> Result<Answers<Exchanges>, Status> {
    let system: System = insitu_proto::from_json(&request.system_json)?;
    let (name, length) = (&request.component, Duration::from_millis(request.millis));
    let Some((index, _, component)) = system.components.get_full(name) else {
        let remedy = suggest(name, system.components.keys().map(String::as_str));
        return Err(Status::invalid_argument(format!("no component is named `{name}`; {remedy}")));
    };
    if length > LONGEST {
        return Err(Status::invalid_argument("a recording lasts at most a day"));
    }
    let snapshot = api.scheduler.planner().snapshot(&system).await?;
    let points = insitu_planner::tap_points(&system, &snapshot).map_err(Error::from)?;
    let points = points.into_iter().nth(index).unwrap_or_default();
    let began = Instant::now();
    let taps = api.registry.tap((name, component), &points, None).await.map_err(incomplete)?;
    taps.gap.clone().map_or(Ok(()), |gap| Err(incomplete(gap)))?;
    let until_micros = vec![0; taps.opened.len()];
    let recording = Recording { taps, began, ends: Some(Instant::now() + length), until_micros };
    let batches = stream::try_unfold(recording, |mut recording| async {
        Ok(recording.next().await?.map(|batch| (batch, recording)))
    });
    Ok(stream::iter([Ok(Exchanges::default())]).chain(batches).boxed())
}

fn incomplete(cause: TapError) -> Status {
    Status::failed_precondition(format!("cannot record: {cause}"))
}

impl Recording {
    async fn next(&mut self) -> Result<Option<Exchanges>, Status> {
        loop {
            let report = tokio::select! {
                biased;
                () = sleep_until(self.ends.unwrap_or(self.began)), if self.ends.is_some() => {
                    self.ends = None;
                    self.taps.finish();
                    continue;
                }
                report = self.taps.next() => report,
            };
            match (report, self.taps.gap.take()) {
                (_, Some(gap)) => return Err(incomplete(gap)),
                (Some((tap, Report::Exchanges(batch))), _) => {
                    return Ok(Some(self.on_own_clock(tap, batch)));
                }
                (Some(_), _) => {}
                (None, _) => return Ok(None),
            }
        }
    }

    fn on_own_clock(&mut self, tap: usize, mut batch: Exchanges) -> Exchanges {
        let offset = (self.taps.opened[tap].1 - self.began).as_micros() as u64;
        let missed = [&mut batch.first_missed_micros, &mut batch.last_missed_micros];
        let times = batch.exchanges.iter_mut().map(|exchange| &mut exchange.began_micros);
        for time in times.chain(missed).chain([&mut batch.until_micros]) {
            *time = time.saturating_add(offset);
        }
        self.until_micros[tap] = batch.until_micros;
        batch.until_micros = self.until_micros.iter().copied().min().unwrap_or_default();
        batch
    }
}
