//! Answers the coordinator's orders.

use std::{future::ready, io, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use insitu_model::{RunId, Token};
use insitu_proto::v1::{
    Empty, Order, ProbeResult, ReleaseLate, Reply, from_agent::Message, order::Kind, reply::Answer,
};
use insitu_trial::{Refusal, Share};

use crate::{Agent, calls, gates, share::RunningShare, watch};

/// Time for one lost packet to be sent again.
const CONNECT_LIMIT: Duration = Duration::from_millis(1500);
const DONE: Answer = Answer::Done(Empty {});

/// A trial's orders take effect before this returns, and so in the order of their arrival.
pub(crate) fn obey(agent: &Arc<Agent>, Order { call, token, kind }: Order) {
    let answer = match kind {
        Some(Kind::ShareJson(json)) => ready(open(agent, token.into(), &json)).boxed(),
        Some(Kind::OrderJson(json)) => match serde_json::from_slice(&json) {
            Ok(order) => step(agent, token.into(), order).map(as_json).boxed(),
            Err(error) => ready(failed(error)).boxed(),
        },
        Some(Kind::ClearGate(id)) => {
            let agent = agent.clone();
            async move { cleared(&agent, agent.isolator.clear(&id).await).await }.boxed()
        }
        Some(Kind::ReleaseLate(ReleaseLate { gate, as_business })) => {
            let agent = agent.clone();
            async move { cleared(&agent, agent.isolator.release_late(&gate, as_business).await).await }.boxed()
        }
        Some(Kind::Probe(probe)) => {
            async move { Answer::Probed(ProbeResult { outcome: Some(watch::probe(&probe).await) }) }
                .boxed()
        }
        Some(Kind::EndRun(run)) => agent.isolator.end_run(RunId(run)).map(|()| DONE).boxed(),
        Some(Kind::MeasureJson(json)) => measure(agent.clone(), token, json).boxed(),
        Some(Kind::Connect(authority)) => connect(authority).boxed(),
        Some(Kind::WatchCallsJson(json)) => {
            let start = |query| agent.call_watches.start(token, query, agent.isolator.clone());
            match serde_json::from_slice(&json).map_err(io::Error::from).and_then(start) {
                Ok(begun) => begun.map(|it| it.map_or_else(failed, |()| DONE)).boxed(),
                Err(error) => ready(failed(error)).boxed(),
            }
        }
        Some(Kind::ReadCalls(awaits_undeclared)) => {
            let sightings = agent.call_watches.read(&token, awaits_undeclared);
            sightings.map(|it| it.map_or_else(|_| failed("the watch has ended"), as_json)).boxed()
        }
        Some(Kind::ListRunning(is_remote)) => {
            calls::running(agent.isolator.clone(), is_remote).map(as_json).boxed()
        }
        None => ready(failed("the agent does not know this order")).boxed(),
    };
    let agent = agent.clone();
    tokio::spawn(async move {
        let answer = Some(answer.await);
        agent.send(Message::Reply(Reply { call, answer }));
    });
}

fn failed(cause: impl ToString) -> Answer {
    Answer::Failed(cause.to_string())
}

fn as_json(value: impl serde::Serialize) -> Answer {
    serde_json::to_vec(&value).map_or_else(failed, Answer::AnswerJson)
}

fn open(agent: &Agent, token: Token, share: &[u8]) -> Answer {
    let share: Share = match serde_json::from_slice(share) {
        Ok(share) => share,
        Err(error) => return failed(error),
    };
    // A share whose result is on disk has run, and must not run again.
    if !agent.spool.as_ref().is_some_and(|spool| spool.has(&token)) {
        agent.instruments.lock().has_seen_tests = true;
        agent.shares.lock().entry(token).or_insert_with_key(|token| {
            let isolation = agent.isolator.isolation_in(share.branches_of, token);
            Arc::new(RunningShare::new(token.clone(), share, isolation))
        });
    }
    DONE
}

fn step(
    agent: &Arc<Agent>,
    token: Token,
    order: insitu_trial::Order,
) -> BoxFuture<'static, insitu_trial::Answer> {
    if let Some(share) = agent.share(&token) {
        return share.accept(agent, order);
    }
    let agent = agent.clone();
    async move {
        let from_disk = async { agent.spool.as_ref()?.get(&token).await?.answer(&order) };
        let unknown =
            || insitu_trial::Answer::Refused(Refusal::unknown_trial(&agent.settings.name));
        from_disk.await.unwrap_or_else(unknown)
    }
    .boxed()
}

async fn cleared(agent: &Agent, cleared: Result<(), insitu_isolation::Error>) -> Answer {
    // Sent before the answer, so that the next plan already knows.
    agent.send(Message::Gates(gates::list(agent).await));
    cleared.map_or_else(failed, |()| DONE)
}

async fn measure(agent: Arc<Agent>, token: String, query: Vec<u8>) -> Answer {
    let footprints = match serde_json::from_slice(&query) {
        Ok(query) => crate::calls::Meters::read(agent, token, query).await,
        Err(error) => return failed(error),
    };
    let Some(footprints) = footprints else { return failed("nothing is measured by this token") };
    serde_json::to_vec(&footprints).map_or_else(failed, Answer::AnswerJson)
}

async fn connect(authority: String) -> Answer {
    match tokio::time::timeout(CONNECT_LIMIT, tokio::net::TcpStream::connect(authority)).await {
        Ok(Ok(_)) => DONE,
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Answer::ConnectionRefused(Empty {})
        }
        Ok(Err(error)) => failed(error),
        Err(_) => failed("no answer"),
    }
}
