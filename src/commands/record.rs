use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Instant,
};

use insitu_config::{Loaded, yaml};
use insitu_model::{Definition, Duplicate, Outcome, Period, Selection, System, suggest};
use insitu_proto::v1::TapRequest;
use insitu_record::{Suite, Traffic};
use serde_json::{Value, json};

use super::{Global, generate};
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::{Finished, Interrupts},
    report::{self, counted, progress::Progress},
    submit,
};

#[derive(clap::Args)]
pub struct Args {
    /// A component that has a gate and a `duplicate`
    component: String,
    /// How long to record. Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "TIME", default_value = "30s")]
    duration: Period,
    /// The new file for the tests. It holds production values, and only you may read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write the credentials that the tests name to this new file, as NAME=VALUE
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let Args { component: name, output, .. } = &args;
    if args.secrets.as_ref() == Some(output) {
        return Err(Failure::input("`--output` and `--secrets` name the same file"));
    }
    [output].into_iter().chain(&args.secrets).try_for_each(|file| check_creatable(file))?;
    let mut loaded = generate::load(&global.file, Some(output))?;
    let component = loaded.system.components.get(name).ok_or_else(|| {
        let nearest = suggest(name, loaded.system.components.keys().map(String::as_str));
        Failure::input(format!("no component is named `{name}`; {nearest}"))
    })?;
    let mut traffic = Traffic::at(component.first_address());
    let mut connection = Connection::open_for_tests(global, true).await?;
    let progress = Progress::new();
    // What would stop the plays should not cost a recording.
    let empty = json!({ "covers": [name], "fresh": true, "steps": [{ "http": { "method": "POST", "path": "/" } }] });
    let submission = with_tests(&mut loaded, vec![empty], &mut connection).await?;
    let plan: insitu_model::Plan = connection.control.plan(submission).await?.get_ref().read()?;
    if let Some(obstacle) = plan.why_not_on_copies() {
        return Err(Failure::input(obstacle));
    }

    let mut reached = plan.tests.iter().flat_map(|test| test.isolation.keys());
    let has_branch = reached.any(|name| {
        loaded.system.components[name].duplicate.as_ref().is_some_and(Duplicate::is_branch)
    });

    let mut interrupts = Interrupts::catch()?;
    let request = TapRequest {
        system_json: insitu_proto::to_json(&loaded.system)?,
        component: name.clone(),
        millis: args.duration.as_millis() as u64,
    };
    let asked = Instant::now();
    let mut batches = connection.control.tap(request).await?.into_inner();
    batches.message().await?;
    progress.note(&format!("Recording {name} for {}.", args.duration));
    // A gate hands its copies over in batches, so some are still on their way at an interrupt.
    let mut end_micros = None;
    while !traffic.is_full() {
        let batch = tokio::select! {
            batch = batches.message() => batch?,
            () = interrupts.next(), if end_micros.is_none() => {
                end_micros = Some(asked.elapsed().as_micros() as u64);
                continue;
            }
        };
        let Some(batch) = batch else { break };
        let is_last = end_micros.is_some_and(|end| batch.until_micros >= end);
        traffic.add(batch);
        if is_last {
            break;
        }
    }
    drop(batches);
    let skipped = traffic.skipped.clone();
    for (why, &count) in &skipped {
        report::warn(&format!("left out {} that {why}", counted(count as usize, "request")));
    }

    if !traffic.is_empty() {
        progress.note(&format!("Playing the sessions on copies of {name}."));
    }
    let play = async |tests| {
        let submission = with_tests(&mut loaded, tests, &mut connection).await?;
        Ok::<Vec<Outcome>, Failure>(connection.control.replay(submission).await?.get_ref().read()?)
    };
    let inconclusive = |message: String| Failure { exit: Exit::Inconclusive, message };
    let suite = tokio::select! {
        suite = insitu_record::write_tests(name, has_branch, traffic, play) => suite.map_err(|error| match error {
            insitu_record::Error::Player(failure) => failure,
            insitu_record::Error::Unusable(cause) => inconclusive(cause.to_string()),
        }),
        () = interrupts.next() => Err(inconclusive("stopped, and wrote nothing".into())),
    };
    connection.wind_down().await;
    let suite = suite?;
    write_private(output, &suite.to_yaml())?;
    if let Some(file) = &args.secrets {
        let line = |(name, value): (&String, &String)| {
            format!("{name}='{}'\n", value.replace('\'', r"'\''"))
        };
        write_private(file, &suite.secrets.iter().map(line).collect::<String>())?;
    }
    let mut value = json!({
        "file": output.display().to_string(), "tests": suite.tests.len(), "steps": suite.steps(),
        "secrets": Vec::from_iter(suite.secrets.keys()), "skipped": skipped,
    });
    value
        .as_object_mut()
        .into_iter()
        .for_each(|keys| keys.extend(json!(suite).as_object().cloned().unwrap_or_default()));
    report::print(global, &value, || report::plain(&summary(&suite, &args)))?;
    report::warn(&format!(
        "{} holds production values; review it before you share or commit it",
        output.display()
    ));
    Ok(Exit::Pass)
}

/// The system, with these tests in place of its own.
async fn with_tests(
    loaded: &mut Loaded,
    tests: Vec<Value>,
    connection: &mut Connection,
) -> Result<insitu_proto::v1::Submission, Failure> {
    let mut definition = Definition::clone(&loaded.system);
    definition.tests.clear();
    for (number, test) in tests.iter().enumerate() {
        // Read as the file will be.
        let test = yaml::from_str_with(&yaml::flow(test), &|_| None).map_err(Failure::error)?;
        definition.tests.insert(format!("recorded-{number}"), test);
    }
    let selection =
        Selection { tests: definition.tests.keys().cloned().collect(), ..Selection::default() };
    loaded.system = System::new(definition).map_err(|problems| {
        Failure::error(format!(
            "a recorded test is not valid: {}",
            report::some_of(problems.iter().map(ToString::to_string), 1)
        ))
    })?;
    let mut submission = submit::submission(loaded, &selection)?;
    submit::attach_files(&mut submission, loaded, connection).await?;
    Ok(submission)
}

fn check_creatable(file: &Path) -> Result<(), Failure> {
    if file.symlink_metadata().is_ok() {
        return Err(Failure::input(format!(
            "{} exists, and is left as it is; remove it, or name another file",
            file.display()
        )));
    }
    write_private(file, "")?;
    fs::remove_file(file).map_err(Failure::error)
}

fn write_private(file: &Path, text: &str) -> Result<(), Failure> {
    let created = fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| File::options().write(true).create_new(true).mode(0o600).open(file));
    created
        .and_then(|mut new| new.write_all(text.as_bytes()))
        .map_err(|error| Failure::input(format!("cannot write {}: {error}", file.display())))
}

fn summary(suite: &Suite, args: &Args) -> String {
    let Suite { requests, sessions, tried, covered, .. } = suite;
    let [replies, pairs, effects] = [covered.replies, covered.pairs, covered.effects]
        .map(|[own, all]| format!("{own} of {all}"));
    let mut text = format!(
        "Recorded {} in {}, and played {tried} on copies.\nWrote {} of {} in all to {}: {replies} kinds of reply, {pairs} pairs, {effects} effects.\n",
        counted(*requests, "request"),
        counted(*sessions, "session"),
        counted(suite.tests.len(), "test"),
        counted(suite.steps(), "step"),
        args.output.display(),
    );
    if suite.unstable > 0 {
        text += &format!(
            "Left out {} that a copy did not answer alike each time.\n",
            counted(suite.unstable, "more test")
        );
    }
    if !suite.diverged.is_empty() {
        text += &format!(
            "No step for {}: a copy answered otherwise than the traffic showed, as when a name is now taken.\n",
            report::some_of(&suite.diverged, 10)
        );
    }
    if !suite.secrets.is_empty() {
        let place = args
            .secrets
            .as_ref()
            .map_or("`--secrets FILE` would have kept their values".into(), |it| {
                format!("their values are in {}", it.display())
            });
        text += &format!(
            "The agent needs the secrets {}; {place}.\n",
            report::some_of(suite.secrets.keys(), 10)
        );
    }
    text + &format!("Add `include: [{}]` to the system file.\n", args.output.display())
}
