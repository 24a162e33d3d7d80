//! Gathers what each page shows.

use axum::{
    extract::{RawQuery, State},
    response::{IntoResponse, Redirect, Response},
};
use insitu_console::{self as views, Choice, Edit};
use insitu_model::{PlannedTest, RunFilter, Span, System};
use insitu_planner::Fit;
use insitu_state::now_ms;
use serde::{Deserialize, de::DeserializeOwned};

use super::{Api, ErrorPage, RunPath, Shared, Unframed, read_fields};
use crate::Error;

type Answer = Result<Unframed, ErrorPage>;

const MAX_TRIGGERS: u32 = 1000;
/// Of the runs on one node's charts.
const MAX_MARKS: u32 = 200;
/// On a node's page, and of each of them.
const MAX_COMPONENTS: usize = 50;
const MAX_CHANGES: u32 = 30;

fn read<T: DeserializeOwned>(RawQuery(query): &RawQuery) -> Result<T, Error> {
    read_fields(query.as_deref().unwrap_or_default().as_bytes())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Common {
    name: String,
    page: usize,
    span: Span,
    edit: Option<Edit>,
}

pub(super) async fn system(State(api): Shared, query: RawQuery) -> Answer {
    let query: views::system::Query = read(&query)?;
    let systems = api.catalog.names().await?;
    let asked = Some(&query.name).filter(|name| !name.is_empty());
    let Some(name) = asked.or(systems.first()) else {
        return Ok(Unframed(views::system::none_yet()));
    };
    let system = api.catalog.system(name).await?.system;
    let snapshot = api.scheduler.planner().snapshot(&system).await?;
    let facts = views::system::Facts {
        system: &system,
        systems: &systems,
        scoreboard: &api.history.scoreboard(name).await?,
        techniques: &insitu_planner::techniques(&system, &snapshot)?,
        marks: &api.marks(&system).await?,
    };
    Ok(Unframed(views::system::page(&facts, &query)))
}

pub(super) async fn nodes(State(api): Shared, query: RawQuery) -> Answer {
    let systems = api.catalog.all().await?;
    let recent = |name: &str| api.registry.history_of(name, Span::Minutes);
    let nodes = api.registry.known_nodes();
    Ok(Unframed(views::nodes::list(&nodes, &systems, recent, &read(&query)?, now_ms())))
}

pub(super) async fn node(State(api): Shared, query: RawQuery) -> Answer {
    let Common { name, span, .. } = read(&query)?;
    let (node, samples) = (api.registry.known_node(&name)?, api.registry.history_of(&name, span));
    let mut components = Vec::new();
    for past in api.registry.components_past(&name, span).into_iter().take(MAX_COMPONENTS) {
        let filter = RunFilter {
            system: past.system.clone(),
            name: past.name.clone(),
            ..RunFilter::default()
        };
        components.push((past, api.history.summaries(&filter, MAX_CHANGES).await?));
    }
    let runs =
        api.history.summaries(&RunFilter { node: name, ..RunFilter::default() }, MAX_MARKS).await?;
    let systems = api.catalog.all().await?;
    Ok(Unframed(views::nodes::detail(
        &node,
        &systems,
        (span, &samples),
        &components,
        &runs,
        now_ms(),
    )))
}

async fn alternatives(
    api: &Api,
    system: &System,
    test: Option<&PlannedTest>,
) -> Result<Vec<(Fit, String)>, String> {
    let Some(test) = test else { return Ok(Vec::new()) };
    let snapshot =
        api.scheduler.planner().snapshot(system).await.map_err(|error| error.to_string())?;
    insitu_planner::alternatives(system, &snapshot, test).map_err(|error| error.to_string())
}

pub(super) async fn preview(State(api): Shared, query: RawQuery) -> Result<Response, ErrorPage> {
    let choice: Choice = read(&query)?;
    let mut selection = choice.selection();
    if let Some(edit) = read::<Common>(&query)?.edit {
        edit.apply(&mut selection);
        return Ok(Redirect::to(&Choice::of(&choice.system, &selection).preview()).into_response());
    }
    let (known, query) =
        (api.catalog.system(&choice.system).await?, read::<views::plan::Query>(&query)?);
    let (plan, snapshot) =
        api.scheduler.planner().preview(&known.system, &known.wire, &selection).await?;
    let facts = views::plan::Facts {
        system: &known.system,
        selection: &selection,
        plan: &plan,
        nodes: &plan.nodes_used(&snapshot.nodes),
        run: None,
        definition: &known.hash,
        alternatives: alternatives(&api, &known.system, query.explained(&plan)).await,
    };
    Ok(Unframed(views::plan::page(&facts, &query)).into_response())
}

pub(super) async fn plan(State(api): Shared, RunPath(id): RunPath, query: RawQuery) -> Answer {
    let query: views::plan::Query = read(&query)?;
    // The run first: beside a plan that is newer, its revision makes a decision fail, as it should.
    let run = api.scheduler.run(id).await?;
    let planned = api.planned(id).await?;
    let system = api.catalog.definition(&planned.definition).await?.system;
    let facts = views::plan::Facts {
        system: &system,
        selection: &planned.selection,
        plan: &planned.plan,
        nodes: &planned.nodes,
        run: Some(&run),
        definition: &planned.definition,
        alternatives: alternatives(&api, &system, query.explained(&planned.plan)).await,
    };
    Ok(Unframed(views::plan::page(&facts, &query)))
}

pub(super) async fn run(State(api): Shared, RunPath(id): RunPath, query: RawQuery) -> Answer {
    let Common { page, .. } = read(&query)?;
    let (run, has_plan) = (api.scheduler.run(id).await?, api.store.has_plan(id).await?);
    Ok(Unframed(views::run::page(&run, Some(views::run::Live { now: now_ms(), page, has_plan }))))
}

pub(super) async fn runs(State(api): Shared, query: RawQuery) -> Answer {
    let filter: RunFilter = read(&query)?;
    let runs = api.history.summaries(&filter, views::history::PER_PAGE + 1).await?;
    Ok(Unframed(views::history::runs(&runs, &filter, &api.catalog.names().await?, now_ms())))
}

pub(super) async fn triggers(State(api): Shared, query: RawQuery) -> Answer {
    let Common { page, .. } = read(&query)?;
    let triggers = api.triggers.inbox().recent(MAX_TRIGGERS).await?;
    Ok(Unframed(views::history::triggers(&triggers, page, now_ms())))
}

pub(super) async fn flaky(State(api): Shared, query: RawQuery) -> Answer {
    let Common { page, .. } = read(&query)?;
    Ok(Unframed(views::history::flaky(&api.history.flaky_tests().await?, page)))
}
