//! Gathers what each page shows.

use axum::{
    extract::{Path, RawQuery, State},
    response::{IntoResponse, Redirect, Response},
};
use insitu_console::{self as views, Choice, Edit, Span, history::Filter};
use insitu_model::{PlannedTest, System};
use insitu_planner::Fit;
use serde::{Deserialize, de::DeserializeOwned};

use super::{Shared, Shown, Trouble};
use crate::{Coordinator, Error, api, run::now_ms, systems::standing_marks};

type Answer = Result<Shown, Trouble>;

const MOST_TRIGGERS: u32 = 1000;
/// Of the runs on one node's charts.
const MOST_MARKS: u32 = 200;

fn read<T: DeserializeOwned>(RawQuery(query): &RawQuery) -> Result<T, Error> {
    api::read_fields(query.as_deref().unwrap_or_default().as_bytes())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Common {
    name: String,
    page: usize,
    span: Span,
    edit: Option<Edit>,
}

pub(super) async fn system(State(coordinator): Shared, query: RawQuery) -> Answer {
    let query: views::system::Query = read(&query)?;
    let systems = coordinator.system_names().await?;
    let asked = Some(&query.name).filter(|name| !name.is_empty());
    let Some(name) = asked.or(systems.first()) else { return Ok(Shown(views::system::none_yet())) };
    let system = coordinator.system(name).await?.system;
    coordinator.catch_up().await?;
    let snapshot = coordinator.snapshot(&system).await?;
    let facts = views::system::Facts {
        system: &system,
        systems: &systems,
        scoreboard: &coordinator.store.scoreboard(name).await?,
        techniques: &insitu_planner::techniques(&system, &snapshot)?,
        marks: &standing_marks(&system, &snapshot),
    };
    Ok(Shown(views::system::page(&facts, &query)))
}

pub(super) async fn nodes(State(coordinator): Shared, query: RawQuery) -> Answer {
    let systems = coordinator.all_systems().await?;
    let recent = |name: &str| coordinator.node_history.of(name, Span::Minutes);
    let nodes = coordinator.known_nodes();
    Ok(Shown(views::nodes::list(&nodes, &systems, recent, &read(&query)?, now_ms())))
}

pub(super) async fn node(State(coordinator): Shared, query: RawQuery) -> Answer {
    let Common { name, span, .. } = read(&query)?;
    let (node, samples) = (coordinator.node(&name)?, coordinator.node_history.of(&name, span));
    let runs = coordinator.history(&Filter { node: name, ..Filter::default() }, MOST_MARKS).await?;
    let systems = coordinator.all_systems().await?;
    Ok(Shown(views::nodes::detail(&node, &systems, (span, &samples), &runs, now_ms())))
}

async fn alternatives(
    coordinator: &Coordinator,
    system: &System,
    test: Option<&PlannedTest>,
) -> Result<Vec<(Fit, String)>, String> {
    let Some(test) = test else { return Ok(Vec::new()) };
    let snapshot = coordinator.snapshot(system).await.map_err(|error| error.to_string())?;
    insitu_planner::alternatives(system, &snapshot, test).map_err(|error| error.to_string())
}

pub(super) async fn preview(
    State(coordinator): Shared,
    query: RawQuery,
) -> Result<Response, Trouble> {
    let choice: Choice = read(&query)?;
    let mut selection = choice.selection();
    if let Some(edit) = read::<Common>(&query)?.edit {
        edit.apply(&mut selection);
        return Ok(Redirect::to(&Choice::of(&choice.system, &selection).preview()).into_response());
    }
    let (known, query) =
        (coordinator.system(&choice.system).await?, read::<views::plan::Query>(&query)?);
    let (plan, snapshot) = coordinator.preview(known.system.clone(), selection.clone()).await?;
    let facts = views::plan::Facts {
        system: &known.system,
        selection: &selection,
        plan: &plan,
        nodes: &views::plan::nodes_used(&plan, &snapshot.nodes),
        run: None,
        definition: &known.hash,
        alternatives: alternatives(&coordinator, &known.system, query.explained(&plan)).await,
    };
    Ok(Shown(views::plan::page(&facts, &query)).into_response())
}

pub(super) async fn plan(
    State(coordinator): Shared,
    Path(id): Path<String>,
    query: RawQuery,
) -> Answer {
    let query: views::plan::Query = read(&query)?;
    // The run first: beside a plan that is newer, its revision makes a decision fail, as it should.
    let run = coordinator.get_run(&id).await?;
    let planned = coordinator.store.planned(&id).await?;
    let system = coordinator.definition(&planned.definition).await?.system;
    let facts = views::plan::Facts {
        system: &system,
        selection: &planned.selection,
        plan: &planned.plan,
        nodes: &planned.nodes,
        run: Some(&run),
        definition: &planned.definition,
        alternatives: alternatives(&coordinator, &system, query.explained(&planned.plan)).await,
    };
    Ok(Shown(views::plan::page(&facts, &query)))
}

pub(super) async fn run(
    State(coordinator): Shared,
    Path(id): Path<String>,
    query: RawQuery,
) -> Answer {
    let Common { page, .. } = read(&query)?;
    let (run, has_plan) = (coordinator.get_run(&id).await?, coordinator.store.has_plan(&id).await?);
    Ok(Shown(views::run::page(&run, Some(views::run::Live { now: now_ms(), page, has_plan }))))
}

pub(super) async fn runs(State(coordinator): Shared, query: RawQuery) -> Answer {
    let filter: Filter = read(&query)?;
    let runs = coordinator.history(&filter, views::history::PER_PAGE + 1).await?;
    Ok(Shown(views::history::runs(&runs, &filter, &coordinator.system_names().await?, now_ms())))
}

pub(super) async fn triggers(State(coordinator): Shared, query: RawQuery) -> Answer {
    let Common { page, .. } = read(&query)?;
    let triggers = coordinator.recent_triggers(MOST_TRIGGERS).await?;
    Ok(Shown(views::history::triggers(&triggers, page, now_ms())))
}

pub(super) async fn flaky(State(coordinator): Shared, query: RawQuery) -> Answer {
    let Common { page, .. } = read(&query)?;
    Ok(Shown(views::history::flaky(&coordinator.flaky_tests().await?, page)))
}
