//! Sends orders to agents, and reads their answers.

use std::collections::BTreeMap;

use insitu_model::{CallQuery, Footprint, Running, Sightings, Token};
use insitu_proto::v1::{
    Order, Probe, ProbeResult, order::Kind, probe_result::Outcome, reply::Answer, to_agent::Message,
};
use insitu_trial::{Refusal, Share};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::Registry;
use crate::error::AgentError;

impl Registry {
    /// Sends at once, and again after each reconnection, until the node answers or counts as lost.
    fn call(
        &self,
        name: &str,
        token: String,
        kind: Kind,
    ) -> impl Future<Output = Result<Answer, AgentError>> + use<> {
        let mut state = self.state.lock();
        let order = Order { call: state.next_serial(), token, kind: Some(kind) };
        let (answer, answered) = oneshot::channel();
        state.nodes.entry(name.into()).or_default().order(order, answer);
        let lost = AgentError::Lost(name.into());
        async move {
            match answered.await.map_err(|_| lost)? {
                Answer::Failed(cause) => Err(AgentError::Failed(cause)),
                Answer::ConnectionRefused(_) => Err(AgentError::ConnectionRefused),
                answer => Ok(answer),
            }
        }
    }

    pub fn open_share(&self, node: &str, token: &Token, share: &Share) -> serde_json::Result<()> {
        drop(self.call(node, token.into(), Kind::ShareJson(serde_json::to_vec(share)?)));
        Ok(())
    }

    pub fn order(
        &self,
        node: &str,
        token: &Token,
        order: &insitu_trial::Order,
    ) -> serde_json::Result<impl Future<Output = insitu_trial::Answer> + use<>> {
        let answer = self.call(node, token.into(), Kind::OrderJson(serde_json::to_vec(order)?));
        Ok(async {
            let answer = match answer.await {
                Ok(Answer::AnswerJson(json)) => {
                    serde_json::from_slice(&json).map_err(Refusal::error)
                }
                Ok(other) => Err(Refusal::error(unexpected(&other))),
                Err(lost @ AgentError::Lost(_)) => Err(Refusal::inconc(lost)),
                Err(error) => Err(Refusal::error(error)),
            };
            answer.unwrap_or_else(insitu_trial::Answer::Refused)
        })
    }

    pub(super) async fn probe(&self, node: &str, probe: Probe) -> Result<Outcome, AgentError> {
        match self.call(node, String::new(), Kind::Probe(probe)).await? {
            Answer::Probed(ProbeResult { outcome: Some(outcome) }) => Ok(outcome),
            other => Err(unexpected(&other)),
        }
    }

    /// By component. The first call with a token gives the query.
    pub async fn measure(
        &self,
        node: &str,
        token: &str,
        query: Option<&CallQuery>,
    ) -> Result<BTreeMap<String, Footprint>, AgentError> {
        let unreadable = |error: serde_json::Error| AgentError::Failed(error.to_string());
        let query = serde_json::to_vec(&query).map_err(unreadable)?;
        match self.call(node, token.into(), Kind::MeasureJson(query)).await? {
            Answer::AnswerJson(json) => serde_json::from_slice(&json).map_err(unreadable),
            other => Err(unexpected(&other)),
        }
    }

    pub async fn connect(&self, node: &str, authority: &str) -> Result<(), AgentError> {
        self.call(node, String::new(), Kind::Connect(authority.into())).await.map(drop)
    }

    pub async fn end_run(&self, node: &str, run: insitu_model::RunId) -> Result<(), AgentError> {
        self.call(node, String::new(), Kind::EndRun(run.0)).await.map(drop)
    }

    pub async fn clear_gate(&self, node: &str, gate: &str) -> Result<(), AgentError> {
        self.call(node, String::new(), Kind::ClearGate(gate.into())).await.map(drop)
    }

    pub async fn release_late(
        &self,
        node: &str,
        gate: &str,
        as_business: bool,
    ) -> Result<(), AgentError> {
        let release = insitu_proto::v1::ReleaseLate { gate: gate.into(), as_business };
        self.call(node, String::new(), Kind::ReleaseLate(release)).await.map(drop)
    }

    pub async fn watch_calls(
        &self,
        node: &str,
        token: &str,
        query: &CallQuery,
    ) -> Result<(), AgentError> {
        let json = serde_json::to_vec(query).map_err(|it| AgentError::Failed(it.to_string()))?;
        self.call(node, token.into(), Kind::WatchCallsJson(json)).await.map(drop)
    }

    pub async fn read_calls(
        &self,
        node: &str,
        token: &str,
        awaits_undeclared: bool,
    ) -> Result<Sightings, AgentError> {
        from_json(self.call(node, token.into(), Kind::ReadCalls(awaits_undeclared)).await?)
    }

    pub fn end_call_watch(&self, node: &str, token: &str) {
        self.state.lock().nodes.get_mut(node).into_iter().for_each(|node| node.forget(token));
    }

    pub async fn list_running(
        &self,
        node: &str,
        is_remote: bool,
    ) -> Result<Vec<Running>, AgentError> {
        from_json(self.call(node, String::new(), Kind::ListRunning(is_remote)).await?)
    }

    /// Sends a message that may be lost.
    pub fn tell(&self, name: &str, message: Message) {
        if let Some(node) = self.state.lock().nodes.get(name) {
            node.send(message);
        }
    }
}

fn from_json<T: DeserializeOwned>(answer: Answer) -> Result<T, AgentError> {
    let Answer::AnswerJson(json) = answer else { return Err(unexpected(&answer)) };
    serde_json::from_slice(&json).map_err(|error| AgentError::Failed(error.to_string()))
}

fn unexpected(answer: &Answer) -> AgentError {
    AgentError::Failed(format!("an agent gave the unexpected answer {answer:?}"))
}
