//! What the console's forms do. Each ends on the page that shows the result.

use axum::{
    Extension,
    body::Bytes,
    extract::{Path, State},
    response::Redirect,
};
use insitu_console::{Choice, Edit, links};
use serde::Deserialize;

use super::{Shared, Trouble};
use crate::{Error, access::Caller, api::read_fields, run::review::Action};

type Answer = Result<Redirect, Trouble>;
type Asker = Extension<Caller>;

pub(super) async fn start(
    State(coordinator): Shared,
    Extension(caller): Asker,
    form: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    struct Seen {
        definition: String,
    }
    let (choice, seen): (Choice, Seen) = (read_fields(&form)?, read_fields(&form)?);
    let known = coordinator.system(&choice.system).await?;
    if known.hash != seen.definition {
        let cause = "the system has changed since this plan was made; preview it again";
        return Err(Error::Conflict(cause.into()).into());
    }
    let id = coordinator.start_known(&known, &choice.selection(), &caller).await?;
    Ok(Redirect::to(&links::run(&id)))
}

pub(super) async fn drain(
    State(coordinator): Shared,
    Extension(caller): Asker,
    form: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        node: String,
        drained: bool,
    }
    let Form { node, drained } = read_fields(&form)?;
    coordinator.drain(&node, drained, &caller).await?;
    Ok(Redirect::to(&links::node(&node)))
}

pub(super) async fn clear(
    State(coordinator): Shared,
    Extension(caller): Asker,
    form: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        system: String,
        component: String,
    }
    let Form { system, component } = read_fields(&form)?;
    caller.concerns(&component);
    coordinator.clear(&component).await?;
    Ok(Redirect::to(&links::system(&system)))
}

pub(super) async fn stop(State(coordinator): Shared, Path(id): Path<String>) -> Answer {
    coordinator.stop_run(&id).await?;
    Ok(Redirect::to(&links::run(&id)))
}

pub(super) async fn rerun(
    State(coordinator): Shared,
    Path(id): Path<String>,
    Extension(caller): Asker,
) -> Answer {
    Ok(Redirect::to(&links::run(&coordinator.rerun(&id, &caller).await?)))
}

pub(super) async fn decide(
    State(coordinator): Shared,
    Path(id): Path<String>,
    Extension(caller): Asker,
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
    let action = Action::Decide { approved: approve, comment };
    let run = coordinator.review(&id, action, Some(revision), caller).await?;
    Ok(Redirect::to(&links::run(&run.id)))
}

pub(super) async fn revise(
    State(coordinator): Shared,
    Path(id): Path<String>,
    Extension(caller): Asker,
    form: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    struct Form {
        revision: u32,
        edit: Edit,
    }
    let Form { revision, edit } = read_fields(&form)?;
    let action = Action::Edit(Box::new(|selection| edit.apply(selection)));
    let run = coordinator.review(&id, action, Some(revision), caller).await?;
    Ok(Redirect::to(&links::plan(&run.id)))
}
