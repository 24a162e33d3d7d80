//! The telemedicine case study, as real processes: `cargo run --example telemedicine`.
//!
//! While patients' requests flow, Alarm is replaced by one sound and four faulty versions, and
//! insitu retests what each change affects. The program fails if any verdict is not the right one.
//!
//! This one program plays every part, so that nothing else needs building. Started under the name
//! `insitu` it is the command line, and with `serve` it is one of the services.

mod deployment;
mod patients;
mod services;
mod web;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use console::style;
use insitu_model::{Run, TestResult, Verdict};

use crate::{deployment::Deployment, patients::Patients, services::AlarmVersion};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Options {
    /// Keep everything running at the end, until Ctrl-C
    #[arg(long)]
    stay: bool,
    /// Test each version by the paper's test case in TTCN-3 too. This needs Eclipse Titan
    #[arg(long)]
    ttcn3: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// Be one of the services
    Serve(services::Options),
}

/// Each version of Alarm, what is new in it, and where insitu must find the fault.
const REPLACEMENTS: [(AlarmVersion, &str, Option<&str>); 4] = [
    (AlarmVersion::Sound, "a sound version", None),
    (AlarmVersion::Late, "a version that misses the deadline of 15 time units", Some("alarm")),
    (AlarmVersion::Wrong, "a version that answers wrongly", Some("alarm")),
    (
        AlarmVersion::MuddlesDoctor,
        "a version that muddles only what it tells the doctor",
        Some("alarm → doctor"),
    ),
];

fn main() -> ExitCode {
    if std::env::args().next().as_deref() == Some("insitu") {
        return insitu_rt::main();
    }
    match play(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn play(options: Options) -> Result<()> {
    match options.part {
        Some(Part::Serve(service)) => services::serve(service).await,
        None => tokio::select! {
            told = tell_the_story(options.stay, options.ttcn3) => told,
            // Dropping the story ends its processes and removes its folder.
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        },
    }
}

fn announce(text: &str) {
    println!("\n{}", style(format!("━━ {text}")).cyan().bold());
}

async fn tell_the_story(stay: bool, ttcn3: bool) -> Result<()> {
    announce("Starting six services, four gates, a coordinator and four agents");
    let mut deployment = Deployment::start().await?;
    let patients = Patients::start(&deployment);
    deployment.insitu(&["nodes"]).await?;

    announce("The first deployment: everything is tested");
    deployment.insitu(&["plan"]).await?;
    require(&deployment.retest(&[]).await?, None)?;

    for (version, news, fault) in REPLACEMENTS {
        announce(&format!("Alarm is replaced by {news}"));
        deployment.replace_alarm(version).await?;
        require(&deployment.retest(&["--changed", "alarm"]).await?, fault)?;
        if ttcn3 {
            require_of_ttcn3(
                &deployment.retest(&["-f", "ttcn3.yaml", "--test", "substitute-alarm"]).await?,
                fault,
            )?;
        }
    }
    announce("Alarm is replaced by a version that drops the tag, so a test would call real staff");
    deployment.replace_alarm(AlarmVersion::DropsTag).await?;
    require_nothing_written(&deployment.retest(&["--changed", "alarm"]).await?)?;

    announce("The sound Alarm is put back, and not retested: the last verdict stands");
    deployment.replace_alarm(AlarmVersion::Sound).await?;

    announce("Meanwhile, the patients");
    patients.audit(&deployment).await?;
    if stay {
        announce("Everything stays up until Ctrl-C. To use it from another terminal:");
        println!("{}", deployment.exports());
        announce("The console");
        deployment.insitu(&["console"]).await?;
        std::future::pending::<()>().await;
    }
    Ok(())
}

fn require(run: &Run, fault: Option<&str>) -> Result<()> {
    let verdict = if fault.is_some() { Verdict::Fail } else { Verdict::Pass };
    if run.verdict == Some(verdict) && run.suspects == Vec::from_iter(fault) {
        return Ok(());
    }
    Err(format!(
        "run {} should have ended as {verdict}, pointing to {}",
        run.id,
        fault.unwrap_or("nothing")
    )
    .into())
}

fn require_nothing_written(run: &Run) -> Result<()> {
    let is_stopped = |test: &TestResult| {
        !test.outcome.wrote
            && test.outcome.reason.as_ref().is_some_and(|it| it.contains("the call alarm →"))
    };
    if run.verdict == Some(Verdict::Inconc) && run.tests.iter().all(is_stopped) {
        return Ok(());
    }
    Err(format!("run {} should have stopped before its first write", run.id).into())
}

/// The one test case covers all four components, so it is the reason that tells which part failed.
fn require_of_ttcn3(run: &Run, fault: Option<&str>) -> Result<()> {
    let reason =
        run.tests.first().and_then(|test| test.outcome.reason.as_deref()).unwrap_or_default();
    let is_right = match fault {
        None => run.verdict == Some(Verdict::Pass),
        Some(fault) => {
            run.verdict == Some(Verdict::Fail)
                && reason.contains(&format!("{}: ", fault.replace('→', "to")))
        }
    };
    if is_right {
        Ok(())
    } else {
        Err(format!("run {} did not find {}", run.id, fault.unwrap_or("all well")).into())
    }
}
