use std::path::PathBuf;

use indexmap::IndexMap;
use insitu_config::Loaded;
use insitu_model::{Definition, Discovery, Period, Running, System};
use insitu_proto::v1::{DiscoveryRequest, Empty};
use serde::Serialize;

use super::{Global, init};
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::Finished,
    report::{self, counted},
};

#[derive(clap::Args)]
pub struct Args {
    /// How long to watch. Only the calls that are made meanwhile are sure to show
    #[arg(long = "for", value_name = "TIME", default_value = "10s")]
    duration: Period,
    /// Add the undeclared calls to the system file
    #[arg(long)]
    write: bool,
}

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    discovery: Discovery,
    written: Vec<PathBuf>,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    if global.file.try_exists().is_ok_and(|exists| !exists) {
        return draft(args.duration, global).await;
    }
    let system = load(global)?.system;
    let mut connection = Connection::open(global).await?;
    let discovery = watch(&mut connection, &system, args.duration, false).await?;
    let written = if args.write { write_calls(&discovery, global) } else { Ok(Vec::new()) };
    let found = Found { discovery, written: written.as_ref().cloned().unwrap_or_default() };
    let undeclared = counted(found.discovery.undeclared().count(), "undeclared call");
    let files = Vec::from_iter(found.written.iter().map(|it| it.display().to_string())).join(", ");
    let advice = match found.discovery.undeclared().next() {
        None => String::new(),
        Some(_) if files.is_empty() => format!(
            "\nFound {undeclared}. Tests do not write live to a caller until the file has its calls, which `--write` adds.\n"
        ),
        Some(_) => format!(
            "\nAdded {undeclared} to {files}. Move those that only read to `reads`, and a component's own to `stores`.\n"
        ),
    };
    report::print(global, &found, || report::discovery::describe(&found.discovery) + &advice)?;
    written.map(|_| Exit::Pass)
}

/// Without the tests, which a missing call can make invalid.
fn load(global: &Global) -> Result<Loaded, Failure> {
    let (mut definition, sources) =
        insitu_config::read_definition(&global.file, &|name| std::env::var(name).ok())?;
    definition.tests.clear();
    let system = System::from_file(definition).map_err(|problems| sources.error(problems))?;
    Ok(Loaded { system, sources })
}

async fn watch(
    connection: &mut Connection,
    system: &System,
    duration: Period,
    is_draft: bool,
) -> Result<Discovery, Failure> {
    let request = DiscoveryRequest {
        system_json: insitu_proto::to_json(system)?,
        duration_ms: duration.as_millis() as u64,
        is_draft,
    };
    Ok(connection.control.discover(request).await?.get_ref().read()?)
}

/// Reads the files again, as they may have been edited meanwhile.
fn write_calls(discovery: &Discovery, global: &Global) -> Result<Vec<PathBuf>, Failure> {
    let loaded = load(global)?;
    let mut calls = IndexMap::<&str, Vec<&str>>::new();
    for call in discovery.calls.iter().filter(|it| loaded.system.leaves_out(&it.from, &it.to)) {
        calls.entry(&call.from).or_default().push(&call.to);
    }
    let edited = loaded.sources.with_calls(&calls, &|name| std::env::var(name).ok());
    let edited = edited.map_err(|error| Failure::input(format!("{error}; add them by hand")))?;
    edited.into_iter().map(|(path, text)| init::rewrite(&path, &text).map(|()| path)).collect()
}

async fn draft(duration: Period, global: &Global) -> Finished {
    let mut connection = Connection::open(global).await?;
    let running: Vec<Running> =
        connection.control.list_running(Empty {}).await?.get_ref().read()?;
    if running.is_empty() {
        return Err(Failure::input(format!(
            "there is no {}, and nothing listens from which to draft it; start the system first",
            global.file.display()
        )));
    }
    let name = init::system_name(global);
    let bare = insitu_import::from_running(&name, &running, &[]);
    let definition: Definition = insitu_config::yaml::from_str(&bare).map_err(Failure::error)?;
    let system = System::new(definition).map_err(|problems| {
        Failure::error(report::some_of(problems.iter().map(ToString::to_string), 3))
    })?;
    let mut discovery = watch(&mut connection, &system, duration, true).await?;
    init::create(
        &global.file,
        &insitu_import::from_running(&name, &running, &discovery.calls),
        "name another with -f FILE",
    )?;
    discovery.calls.iter_mut().for_each(|call| call.declared = true);
    let found = Found { discovery, written: vec![global.file.clone()] };
    let summary = format!(
        "\nWrote {}: {}, and {} between them. Review it, then try `insitu run`.\n",
        global.file.display(),
        counted(running.len(), "component"),
        counted(found.discovery.calls.len(), "call")
    );
    report::print(global, &found, || report::discovery::describe(&found.discovery) + &summary)?;
    Ok(Exit::Pass)
}
