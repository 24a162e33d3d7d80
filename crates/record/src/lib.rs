//! Writes tests from the business traffic at a gate.
//!
//! The traffic gives the requests, and which of their values came from earlier replies. A copy of the
//! component gives the expectations, as a test never finds production in the state that the traffic did.

mod coverage;
mod credentials;
mod drift;
mod expect;
mod file;
mod flows;
mod reply;
mod request;
mod script;
mod sessions;
mod traffic;
mod values;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use insitu_model::{Outcome, Verdict};
use serde_json::{Value, json};

use self::{credentials::Secrets, drift::Drifting, flows::Flows, reply::Reply, script::Script};
pub use self::{
    file::Suite,
    traffic::{Skipped, Traffic},
};

/// How many sessions are tried on a copy, unless that takes longer.
const MAX_TRIED: usize = 256;
const MAX_TRYING: Duration = Duration::from_secs(5 * 60);
/// How often a chosen test is played to see what is stable.
const PLAYS: usize = 3;
const TESTS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error<E> {
    #[error(transparent)]
    Unusable(#[from] Unusable),
    #[error(transparent)]
    Player(E),
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("no request that a test could repeat came through the gate")]
    NoTraffic,
    #[error("no session could be played on a copy: {0}")]
    NotPlayable(String),
}

/// `play` runs each test on a new copy, past any step that goes wrong, and returns the outcomes with
/// their replies. The tests that it gets have the credentials written out. With `has_branch`, the
/// copy has a sample of production's data.
pub async fn write_tests<E>(
    component: &str,
    has_branch: bool,
    Traffic { mut exchanges, .. }: Traffic,
    mut play: impl AsyncFnMut(Vec<Value>) -> Result<Vec<Outcome>, E>,
) -> Result<Suite, Error<E>> {
    exchanges.sort_by_key(|exchange| exchange.began_micros);
    let flows = Flows::find(&mut exchanges);
    let secrets = Secrets::find(&mut exchanges, &flows);
    let sessions = sessions::split(&exchanges, &flows);
    let (session_count, mut last_trouble) = (sessions.len(), None);
    if sessions.is_empty() {
        return Err(Unusable::NoTraffic.into());
    }
    let mut play = async |tests: Vec<Vec<Value>>| {
        let mut outcomes = Vec::new();
        for batch in tests.chunks(TESTS_AT_ONCE) {
            let tests = batch.iter().map(|steps| definition(component, steps.clone())).collect();
            outcomes.extend(play(tests).await.map_err(Error::Player)?);
        }
        Ok::<_, Error<E>>(outcomes)
    };

    let mut starts_empty = false;
    if let Some(witness) = drift::witness(&exchanges, &flows).filter(|_| !has_branch) {
        let script =
            Script::new(&sessions::alone(witness, &exchanges, &flows), &[], &exchanges, &flows);
        let outcomes = play(vec![script.steps(&flows, None)]).await?;
        let reply = outcomes.first().and_then(|it| it.replies.last()?.as_ref());
        starts_empty = reply.is_some_and(|reply| reply.status == 404);
    }

    let (began, mut tried, mut diverged) = (Instant::now(), Vec::new(), BTreeSet::new());
    let reads = script::usual_reads(&exchanges);
    for batch in coverage::most_varied_first(sessions, &exchanges, MAX_TRIED).chunks(TESTS_AT_ONCE)
    {
        let scripts =
            Vec::from_iter(batch.iter().map(|it| Script::new(it, &reads, &exchanges, &flows)));
        let outcomes = play(scripts.iter().map(|it| it.steps(&flows, None)).collect()).await?;
        for (script, outcome) in scripts.into_iter().zip(outcomes) {
            let mut replies = Reply::all_of(&outcome);
            for (call, reply) in script.calls.iter().zip(&mut replies).filter(|it| !it.0.is_added) {
                let live = &exchanges[call.exchange].reply;
                if reply.take_if(|own| drift::diverges(live, own, !starts_empty)).is_some() {
                    diverged.insert(call.route.clone());
                }
            }
            let (script, replies) = script.into_played(replies, &flows);
            if replies.is_empty() {
                last_trouble = outcome.reason.or(Some(
                    "it answered only with server errors, or otherwise than in the traffic".into(),
                ));
            } else {
                tried.push((script, replies));
            }
        }
        if tried.is_empty() || began.elapsed() > MAX_TRYING {
            break;
        }
    }

    let drifting =
        if starts_empty { Drifting::default() } else { Drifting::find(&tried, &exchanges) };

    let (chosen, covered) = coverage::choose(&tried);
    let repeated = chosen.iter().flat_map(|it| vec![it.steps(&flows, None); PLAYS]);
    let outcomes = play(repeated.collect()).await?;
    let settle = |(script, plays): (Script, &[Outcome])| {
        expect::settle(
            script,
            &Vec::from_iter(plays.iter().map(Reply::all_of)),
            &secrets,
            &drifting,
        )
    };
    let mut settled: Vec<_> = chosen.into_iter().zip(outcomes.chunks(PLAYS)).map(settle).collect();
    let chosen = settled.len();
    settled.retain(|script| !script.calls.is_empty());

    // A route that another request got through on is tested after all.
    for call in tried.iter().flat_map(|(script, _)| &script.calls) {
        diverged.remove(&call.route);
    }

    let outcomes = play(settled.iter().map(|it| it.steps(&flows, None)).collect()).await?;
    let mut tests = Vec::new();
    for (script, outcome) in settled.iter().zip(outcomes) {
        match outcome.verdict {
            Verdict::Pass => {
                tests.push(definition(component, script.steps(&flows, Some(&secrets))))
            }
            _ => last_trouble = outcome.reason,
        }
    }
    if tests.is_empty() {
        let cause =
            last_trouble.unwrap_or_else(|| "the status of its first reply keeps changing".into());
        return Err(Unusable::NotPlayable(secrets.mask(&cause)).into());
    }
    Ok(Suite {
        component: component.into(),
        requests: exchanges.len(),
        sessions: session_count,
        tried: tried.len(),
        covered,
        unstable: chosen - tests.len(),
        diverged: diverged.iter().map(|route| secrets.mask(route)).collect(),
        secrets: secrets.used_in(&tests),
        tests,
    })
}

fn definition(component: &str, steps: Vec<Value>) -> Value {
    let mut test = json!({ "covers": [component], "fresh": true });
    if steps.len() > 30 {
        test["timeout"] = format!("{}s", steps.len()).into();
    }
    test["steps"] = steps.into();
    test
}
