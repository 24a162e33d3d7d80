//! What the console's forms do. Each ends on the page that shows the result.

use axum::{Extension, body::Bytes, extract::State, response::Redirect};
use insitu_console::{Choice, Edit, links};
use serde::Deserialize;

use super::{ErrorPage, RunPath, Shared, read_fields};
use crate::{Error, access::Caller, scheduler::ReviewAction};

type Answer = Result<Redirect, ErrorPage>;
type Signed = Extension<Caller>;

pub(super) async fn start(State(api): Shared, Extension(caller): Signed, form: Bytes) -> Answer {
    #[derive(Deserialize)]
    struct Seen {
        definition: String,
    }
    let (choice, seen): (Choice, Seen) = (read_fields(&form)?, read_fields(&form)?);
    let known = api.catalog.system(&choice.system).await?;
    if known.hash != seen.definition {
        let cause = "the system has changed since this plan was made; preview it again";
        return Err(Error::Conflict(cause.into()).into());
    }
    let id = api.start(&known, &choice.selection(), &caller).await?;
    Ok(Redirect::to(&links::run(id)))
}

pub(super) async fn drain(State(api): Shared, Extension(caller): Signed, form: Bytes) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        node: String,
        drained: bool,
    }
    let Form { node, drained } = read_fields(&form)?;
    api.drain(&node, drained, &caller).await?;
    Ok(Redirect::to(&links::node(&node)))
}

pub(super) async fn clear(State(api): Shared, Extension(caller): Signed, form: Bytes) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        system: String,
        component: String,
    }
    let Form { system, component } = read_fields(&form)?;
    caller.concerns(&component);
    api.clear(Some(&system), &component, false).await?;
    Ok(Redirect::to(&links::system(&system)))
}

pub(super) async fn stop(State(api): Shared, RunPath(id): RunPath) -> Answer {
    api.scheduler.stop(id).await?;
    Ok(Redirect::to(&links::run(id)))
}

pub(super) async fn rerun(
    State(api): Shared,
    RunPath(id): RunPath,
    Extension(caller): Signed,
) -> Answer {
    Ok(Redirect::to(&links::run(api.rerun(id, &caller).await?)))
}

pub(super) async fn decide(
    State(api): Shared,
    RunPath(id): RunPath,
    Extension(caller): Signed,
    form: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        approve: bool,
        revision: u32,
        comment: Option<String>,
    }
    let Form { approve, revision, comment } = read_fields(&form)?;
    caller.concerns(format_args!("run {id}, {}", if approve { "approved" } else { "rejected" }));
    let action = ReviewAction::Decide { approved: approve, comment };
    let run = api.scheduler.review(id, action, Some(revision), caller.name).await?;
    Ok(Redirect::to(&links::run(run.id)))
}

pub(super) async fn revise(
    State(api): Shared,
    RunPath(id): RunPath,
    Extension(caller): Signed,
    form: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        revision: u32,
        edit: Edit,
    }
    let Form { revision, edit } = read_fields(&form)?;
    let action = ReviewAction::Edit(Box::new(|selection| edit.apply(selection)));
    let run = api.scheduler.review(id, action, Some(revision), caller.name).await?;
    Ok(Redirect::to(&links::plan(run.id)))
}
