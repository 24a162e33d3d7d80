//! The systems that the coordinator knows, over HTTP.

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use indexmap::IndexMap;
use insitu_model::{CoverageGoal, Mark, Plan, Run, Selection};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Body, Operation, Query, Reply, Shared};
use crate::access::Caller;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/api/v1/systems", "List the systems that were applied or have run", list)
            .answers::<Vec<String>>(),
        Operation::get("/api/v1/systems/{name}/marks", "List dirty and lost-tag marks", marks)
            .answers::<Vec<Mark>>(),
        Operation::post("/api/v1/systems/{name}/plan", "Make a plan, and touch nothing", plan)
            .body::<Scope>()
            .answers::<Plan>(),
        Operation::post("/api/v1/systems/{name}/runs", "Start a run", start)
            .body::<Scope>()
            .answers::<Run>(),
        Operation::post("/api/v1/components/{name}/clear", "Lift a component's marks", clear)
            .query::<InSystem>()
            .answers::<Vec<Mark>>(),
    ]
}

/// With nothing named, everything is tested.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    changed: Vec<String>,
    /// Only these tests.
    tests: Vec<String>,
    /// An affected component that no test covers makes the run `inconc`.
    strict: bool,
    /// What is set here replaces the system file's.
    coverage: CoverageGoal,
    leave_out: Vec<String>,
    /// By test, the node on which its tester must run.
    pins: IndexMap<String, String>,
}

impl From<Scope> for Selection {
    fn from(Scope { changed, tests, strict, coverage, leave_out, pins }: Scope) -> Self {
        Self { changed, tests, strict, coverage, leave_out, pins, ..Self::default() }
    }
}

async fn list(State(api): Shared) -> Reply<Vec<String>> {
    api.catalog.names().await.map(Json)
}

async fn marks(State(api): Shared, Path(name): Path<String>) -> Reply<Vec<Mark>> {
    let system = api.catalog.system(&name).await?.system;
    api.marks(&system).await.map(Json)
}

async fn plan(
    State(api): Shared,
    Path(name): Path<String>,
    Body(scope): Body<Scope>,
) -> Reply<Plan> {
    let known = api.catalog.system(&name).await?;
    Ok(Json(api.scheduler.planner().preview(&known.system, &known.wire, &scope.into()).await?.0))
}

async fn start(
    State(api): Shared,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
    Body(scope): Body<Scope>,
) -> Reply<Run> {
    let known = api.catalog.system(&name).await?;
    let id = api.start(&known, &scope.into(), &caller).await?;
    api.scheduler.run(id).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
struct InSystem {
    /// Needed if several systems have marks on a component of this name.
    system: Option<String>,
    /// Requests with the tag of a test that has ended pass as business, instead of being dropped.
    #[serde(default)]
    as_business: bool,
}

async fn clear(
    State(api): Shared,
    Path(name): Path<String>,
    Query(InSystem { system, as_business }): Query<InSystem>,
) -> Reply<Vec<Mark>> {
    api.clear(system.as_deref(), &name, as_business).await.map(Json)
}
