//! Resumes or ends the runs of processes that died, so that none stays unfinished for ever.

use std::sync::Arc;

use insitu_model::{Outcome, Run, Verdict};
use insitu_store::{Entry, SERVER, Unfinished};

use super::{
    context::{RESUMABLE_FOR, Services},
    dispatch::Resumption,
    run,
    submission::Submission,
    verdict::ORPHANED,
};
use crate::Error;

pub(super) async fn recover(services: &Arc<Services>) -> Result<(), Error> {
    end_orphans(services).await?;
    let unfinished = services.store.unfinished().await?.into_iter();
    for Unfinished { id, .. } in unfinished.filter(|run| run.owner == services.store.owner) {
        let run = services.store.run(id).await?;
        match resume(services, run.clone()).await {
            Ok(()) => tracing::info!(run = %id, "a run was resumed"),
            Err(error) if error.is_store_outage() => return Err(error),
            Err(error) => {
                tracing::warn!(run = %id, "cannot resume the run: {error}");
                end(services, run).await?;
            }
        }
    }
    Ok(())
}

async fn resume(services: &Arc<Services>, run: Run) -> Result<(), Error> {
    let store = &services.store;
    let (wire, plan) = store.inputs(run.id).await?;
    let learned = store.learned(&run.system).await?;
    // Agents may have kept the results of the trials, so even a stale run asks for those.
    let resumption = Resumption {
        trials: store.trials(run.id).await?,
        is_stale: is_stale(&run, insitu_state::now_ms()),
    };
    run::launch(services.clone(), Submission::read(wire)?, run, plan, learned, resumption);
    Ok(())
}

/// Ends the runs of other processes that have died, but for those that a new leader would resume.
pub(super) async fn end_orphans(services: &Services) -> Result<(), Error> {
    let Services { home, store, .. } = services;
    for Unfinished { id, owner } in store.unfinished().await? {
        if owner == store.owner || home.lock_file(&owner)?.try_lock_shared().is_err() {
            continue;
        }
        let run = store.run(id).await?;
        if owner != SERVER {
            home.remove_lock_file(&owner);
        } else if !is_stale(&run, insitu_state::now_ms()) && !store.is_stop_requested(id).await? {
            continue;
        }
        end(services, run).await?;
    }
    Ok(())
}

fn is_stale(run: &Run, now_ms: u64) -> bool {
    let decided = run.decision().map_or(0, |decision| decision.at);
    let ends = run.tests.iter().filter_map(|test| Some(test.started_ms? + test.duration_ms));
    let last_activity = run.started_at.saturating_add(ends.fold(0.0, f64::max) as u64).max(decided);
    !run.awaits_review() && now_ms.saturating_sub(last_activity) >= RESUMABLE_FOR.as_millis() as u64
}

async fn end(services: &Services, mut run: Run) -> Result<(), Error> {
    for test in run.tests.iter_mut().filter(|test| !test.has_ended()) {
        test.outcome = Outcome::new(Verdict::Inconc, ORPHANED);
    }
    super::observation::give_up(&mut run, ORPHANED);
    run.verdict = run.tests.iter().map(|test| test.outcome.verdict).chain([Verdict::Inconc]).max();
    run.reason = Some(ORPHANED.into());
    Ok(services.store.record(Entry::Ended(Box::new(run))).await?)
}

#[cfg(test)]
mod tests {
    use insitu_model::{Review, TestResult};

    use super::*;

    #[test]
    fn a_run_is_stale_a_while_after_its_last_test_unless_it_awaits_review() {
        let limit = RESUMABLE_FOR.as_millis() as u64;
        let test =
            TestResult { started_ms: Some(500.0), duration_ms: 500.0, ..TestResult::default() };
        let run = Run { started_at: 1000, tests: vec![test], ..Run::default() };
        assert_eq!([1999, 2000].map(|at| is_stale(&run, at + limit)), [false, true]);
        assert!(!is_stale(&Run { review: Some(Review::default()), ..run }, u64::MAX));
    }
}
