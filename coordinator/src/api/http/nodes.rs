//! Nodes over HTTP.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use insitu_model::{ComponentPast, Footprint, Level, MEASURED, NodeStatus, Sample, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operation, Query, Reply, Shared};
use crate::access::Caller;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/api/v1/nodes", "List nodes", list).answers::<Vec<NodeStatus>>(),
        Operation::get("/api/v1/nodes/{name}/history", "Read a node's past, oldest first", history)
            .query::<Reach>()
            .answers::<Vec<Moment>>(),
        Operation::get(
            "/api/v1/nodes/{name}/components",
            "Read what each component has used of a node, oldest first",
            components,
        )
        .query::<Reach>()
        .answers::<Vec<ComponentHistory>>(),
        Operation::post(
            "/api/v1/nodes/{name}/drain",
            "End a node's tests and send no more",
            drain::<true>,
        )
        .answers::<NodeStatus>(),
        Operation::post(
            "/api/v1/nodes/{name}/undrain",
            "Let tests return to a node",
            drain::<false>,
        )
        .answers::<NodeStatus>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Reach {
    /// The default is 5m.
    span: Option<Span>,
}

#[derive(Serialize, JsonSchema)]
struct Moment {
    /// Milliseconds since 1970.
    at: u64,
    resources: BTreeMap<&'static str, Shares>,
}

/// Each from 0 to 1, of the node's total.
#[derive(Serialize, JsonSchema)]
struct Shares {
    business: f64,
    reserved: f64,
    keep_free: f64,
}

#[derive(Serialize, JsonSchema)]
struct ComponentHistory {
    system: String,
    name: String,
    moments: Vec<ComponentMoment>,
}

#[derive(Serialize, JsonSchema)]
struct ComponentMoment {
    /// Milliseconds since 1970.
    at: u64,
    #[serde(flatten)]
    footprint: Footprint,
}

fn moment(Sample { at, levels }: Sample) -> Moment {
    let shares = |level: Level| {
        let [business, reserved, keep_free] =
            <[u16; 3]>::from(level).map(|share| f64::from(share) / f64::from(Level::WHOLE));
        Shares { business, reserved, keep_free }
    };
    let known = MEASURED.into_iter().zip(levels);
    Moment {
        at,
        resources: known.filter_map(|(name, level)| Some((name, shares(level?)))).collect(),
    }
}

async fn list(State(api): Shared) -> Json<Vec<NodeStatus>> {
    Json(api.registry.statuses_with_components())
}

async fn history(
    State(api): Shared,
    Path(name): Path<String>,
    Query(Reach { span }): Query<Reach>,
) -> Reply<Vec<Moment>> {
    api.registry.known_node(&name)?;
    let samples = api.registry.history_of(&name, span.unwrap_or_default());
    Ok(Json(samples.into_iter().map(moment).collect()))
}

async fn components(
    State(api): Shared,
    Path(name): Path<String>,
    Query(Reach { span }): Query<Reach>,
) -> Reply<Vec<ComponentHistory>> {
    api.registry.known_node(&name)?;
    let history = |ComponentPast { system, name, samples }| {
        let moments =
            samples.into_iter().map(|it| ComponentMoment { at: it.at, footprint: it.levels });
        ComponentHistory { system, name, moments: moments.collect() }
    };
    let pasts = api.registry.components_past(&name, span.unwrap_or_default());
    Ok(Json(pasts.into_iter().map(history).collect()))
}

async fn drain<const DRAINED: bool>(
    State(api): Shared,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
) -> Reply<NodeStatus> {
    api.drain(&name, DRAINED, &caller).await.map(Json)
}
