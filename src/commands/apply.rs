use std::{fmt::Write, path::PathBuf, time::Instant};

use insitu_model::{Fate, Run, Selection, TriggerRecord, Verdict};
use insitu_proto::v1::{Application, RunName, TriggerName};
use serde_json::{Value, json};

use super::Global;
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    follow::{RECONNECT_TIMEOUT, RETRY_EVERY, follow},
    process::{Finished, Interrupts},
    report::{self, file::OutputFile, junit, progress::Progress},
    submit,
};

#[derive(clap::Args)]
pub struct Args {
    /// Wait for the verdict, and exit with it. Without a coordinator, it always waits
    #[arg(long)]
    wait: bool,
    /// In every triggered run, an affected component that no test covers makes the run inconc
    #[arg(long)]
    strict: bool,
    /// Who made the change
    #[arg(long, env = "USER", value_name = "NAME", hide_env_values = true)]
    by: Option<String>,
    /// Wait, and write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    junit::reporting(args.junit.clone(), async |junit| apply(args, global, junit).await).await
}

async fn apply(args: Args, global: &Global, junit: &mut Option<OutputFile>) -> Finished {
    let loaded = global.load(args.strict)?;
    let mut connection =
        Connection::open_for_tests(global, loaded.system.may_need_a_seal()).await?;
    let selection = Selection { strict: args.strict, ..Selection::default() };
    let mut submission = submit::submission(&loaded, &selection)?;
    submit::attach_files(&mut submission, &loaded, &mut connection).await?;
    let versions = loaded.system.watched_versions();
    drop(loaded);

    let mut interrupts = Interrupts::catch()?;
    let application = Application { submission: Some(submission), by: args.by };
    let trigger: TriggerRecord = connection.control.apply(application).await?.get_ref().read()?;
    if !args.wait && junit.is_none() && connection.agent.is_none() {
        report::print(global, &trigger, || describe(&trigger))?;
        return Ok(Exit::Pass);
    }
    let trigger = tokio::select! {
        decided = await_outcome(&mut connection, trigger.id) => decided?,
        () = interrupts.next() => {
            return Err(Failure { exit: Exit::Inconclusive, message: "left before the run began".into() });
        }
    };
    let note = trigger.note.unwrap_or_default();
    let run = match trigger.run {
        Some(id) => Some(follow(&mut connection, RunName::from(id), &mut interrupts).await?),
        None if trigger.fate == Fate::NoDifference => None,
        None => return Err(Failure::error(note)),
    };
    let run = tokio::select! {
        finished = finish(&mut connection, run.clone()) => finished?,
        () = interrupts.next() => run,
    };
    let merged = run.as_ref().and_then(|run| run.trigger.as_ref());
    if let Some(message) = merged.and_then(|merged| merged.supersedes(&versions)) {
        return Err(Failure { exit: Exit::Inconclusive, message });
    }
    match &run {
        Some(run) => report::print(global, run, || report::run::describe(run))?,
        None => {
            report::print(global, &no_run(&trigger.system, &note), || format!("No run: {note}.\n"))?
        }
    }
    if let Some(file) = junit.take() {
        let no_cases = Run { verdict: Some(Verdict::Pass), ..Run::default() };
        junit::write(file, run.as_ref().unwrap_or(&no_cases))?;
    }
    Ok(run.map_or(Exit::Pass, |run| run.verdict.unwrap_or_default().into()))
}

fn describe(trigger: &TriggerRecord) -> String {
    if trigger.changes.is_empty() {
        return format!(
            "Stored {}. Nothing differs from the last state that passed.\n",
            trigger.system
        );
    }
    let mut text = format!("Stored {}. The coordinator will retest:\n", trigger.system);
    trigger.changes.iter().for_each(|change| _ = writeln!(text, "  {change}"));
    report::plain(&text)
}

/// The fields of a run, so that one script can read both.
fn no_run(system: &str, note: &str) -> Value {
    json!({
        "id": null, "system": system, "verdict": null, "reason": note,
        "changed": [], "affected": [], "untested": [], "tests": [],
    })
}

/// The trigger is stored, so a coordinator that restarts still has it.
async fn await_outcome(connection: &mut Connection, id: u64) -> Result<TriggerRecord, Failure> {
    let progress = Progress::new();
    let (mut last_answer, mut last_note) = (Instant::now(), None);
    loop {
        let trigger: TriggerRecord =
            match connection.control.await_trigger(TriggerName { id }).await {
                Ok(answer) => answer.get_ref().read()?,
                Err(status)
                    if status.code() == tonic::Code::NotFound
                        || last_answer.elapsed() > RECONNECT_TIMEOUT =>
                {
                    return Err(status.into());
                }
                Err(_) => {
                    tokio::time::sleep(RETRY_EVERY).await;
                    continue;
                }
            };
        if trigger.fate != Fate::Waiting {
            return Ok(trigger);
        }
        if let Some(note) = trigger.note.as_ref().filter(|_| trigger.note != last_note) {
            progress.note(&format!("Waiting: {note}."));
        }
        (last_answer, last_note) = (Instant::now(), trigger.note);
    }
}

/// An embedded coordinator ends with this process, so its notifications must go out first.
async fn finish(connection: &mut Connection, run: Option<Run>) -> Result<Option<Run>, Failure> {
    let Some(coordinator) = &connection.embedded else { return Ok(run) };
    coordinator.finish(run.as_ref().map(|run| run.id)).await?;
    let Some(Run { id, .. }) = run else { return Ok(None) };
    Ok(Some(connection.control.get_run(RunName::from(id)).await?.get_ref().read()?))
}
