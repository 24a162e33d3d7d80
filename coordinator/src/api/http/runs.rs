//! Runs and their reviews over HTTP.

use axum::{
    Extension, Json,
    extract::State,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::StreamExt;
use indexmap::IndexMap;
use insitu_console::Flaky;
use insitu_model::{Plan, Run, RunEvent, RunFilter, Selection};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Body, Operation, Query, Reply, RunPath, Shared};
use crate::{Error, access::Caller, scheduler::ReviewAction};

pub(super) fn operations() -> Vec<Operation> {
    let (approve, reject) = (decide::<true>, decide::<false>);
    vec![
        Operation::get("/api/v1/runs", "List runs, newest first", list)
            .query::<RunFilter>()
            .answers::<Vec<Run>>(),
        Operation::get("/api/v1/runs/{id}", "Read a run", read).answers::<Run>(),
        Operation::get("/api/v1/runs/{id}/plan", "Read a run's plan", plan).answers::<Plan>(),
        Operation::get("/api/v1/runs/{id}/events", "Follow a run until it ends", events)
            .answers_as::<RunEvent>("text/event-stream"),
        Operation::post("/api/v1/runs/{id}/stop", "Ask a run to stop", stop).answers::<Run>(),
        Operation::post("/api/v1/runs/{id}/rerun", "Run the tests that did not pass again", rerun)
            .answers::<Run>(),
        Operation::post("/api/v1/runs/{id}/approve", "Release a plan held for review", approve)
            .body::<Ruling>()
            .answers::<Run>(),
        Operation::post("/api/v1/runs/{id}/reject", "End a run held for review", reject)
            .body::<Ruling>()
            .answers::<Run>(),
        Operation::post("/api/v1/runs/{id}/revise", "Edit a plan held for review", revise)
            .body::<Revision>()
            .answers::<Run>(),
        Operation::get("/api/v1/flaky", "List flaky tests", flaky).answers::<Vec<Flaky>>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ruling {
    /// The run's `review.revision` as you read it. A plan that was edited since is then refused.
    revision: Option<u32>,
    comment: Option<String>,
}

/// It replaces all earlier edits.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Revision {
    /// The run's `review.revision` as you read it.
    revision: Option<u32>,
    leave_out: Vec<String>,
    /// By test, the node on which its tester must run.
    pins: IndexMap<String, String>,
}

async fn list(State(api): Shared, Query(filter): Query<RunFilter>) -> Reply<Vec<Run>> {
    api.history.runs(&filter).await.map(Json)
}

async fn read(State(api): Shared, RunPath(id): RunPath) -> Reply<Run> {
    api.scheduler.run(id).await.map(Json)
}

async fn plan(State(api): Shared, RunPath(id): RunPath) -> Reply<Plan> {
    api.plan_of(id).await.map(Json)
}

async fn events(State(api): Shared, RunPath(id): RunPath) -> Result<impl IntoResponse, Error> {
    api.scheduler.run(id).await?;
    let events = api
        .scheduler
        .follow(id)
        .map(|event| Ok::<_, Error>(Event::default().data(serde_json::to_string(&event?)?)));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

async fn stop(State(api): Shared, RunPath(id): RunPath) -> Reply<Run> {
    api.scheduler.stop(id).await?;
    api.scheduler.run(id).await.map(Json)
}

async fn rerun(
    State(api): Shared,
    RunPath(id): RunPath,
    Extension(caller): Extension<Caller>,
) -> Reply<Run> {
    api.scheduler.run(api.rerun(id, &caller).await?).await.map(Json)
}

async fn decide<const APPROVED: bool>(
    State(api): Shared,
    RunPath(id): RunPath,
    Extension(caller): Extension<Caller>,
    Body(Ruling { revision, comment }): Body<Ruling>,
) -> Reply<Run> {
    let action = ReviewAction::Decide { approved: APPROVED, comment };
    api.scheduler.review(id, action, revision, caller.name).await.map(Json)
}

async fn revise(
    State(api): Shared,
    RunPath(id): RunPath,
    Extension(caller): Extension<Caller>,
    Body(Revision { revision, leave_out, pins }): Body<Revision>,
) -> Reply<Run> {
    let edit =
        |selection: &mut Selection| (selection.leave_out, selection.pins) = (leave_out, pins);
    api.scheduler
        .review(id, ReviewAction::Edit(Box::new(edit)), revision, caller.name)
        .await
        .map(Json)
}

async fn flaky(State(api): Shared) -> Reply<Vec<Flaky>> {
    api.history.flaky_tests().await.map(Json)
}
