use std::path::PathBuf;

use super::{Global, SelectionArgs};
use crate::{
    connect::Connection,
    follow::{self, follow},
    plan_file::PlanFile,
    process::{Finished, Interrupts},
    report::{self, file::OutputFile},
    submit,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the results as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print Markdown, as for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Run what `insitu plan -o` wrote. A stale file, or one that waives isolation, is refused
    #[arg(long, value_name = "FILE", conflicts_with = "SelectionArgs")]
    plan: Option<PathBuf>,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    report::junit::reporting(args.junit.clone(), async |junit| run(args, global, junit).await).await
}

async fn run(args: Args, global: &Global, junit: &mut Option<OutputFile>) -> Finished {
    let page = args.report.as_deref().map(OutputFile::create).transpose()?;
    let plan_file = args.plan.as_deref().map(PlanFile::read).transpose()?;
    let loaded = global.load(args.selection.strict)?;
    let mut connection =
        Connection::open_for_tests(global, loaded.system.may_need_a_seal()).await?;
    let mut submission = submit::submission(&loaded, &args.selection.into())?;
    submit::attach_files(&mut submission, &loaded, &mut connection).await?;
    if let Some(file) = plan_file {
        let selection = file.into_selection(&loaded.system, &submission)?;
        submission.selection_json = insitu_proto::to_json(&selection)?;
    }
    drop(loaded);

    let mut interrupts = Interrupts::catch()?;
    let name = follow::start(&mut connection, submission).await?;
    let run = follow(&mut connection, name, &mut interrupts).await?;
    let describe =
        if args.markdown { report::markdown::describe_run } else { report::run::describe };
    report::print(global, &run, || describe(&run))?;
    if let Some(file) = junit.take() {
        report::junit::write(file, &run)?;
    }
    if let Some(file) = page {
        file.write(&insitu_console::report(&run))?;
    }
    if let Some(coordinator) = &connection.embedded {
        coordinator.finish(Some(run.id)).await?;
    }
    Ok(run.verdict.unwrap_or_default().into())
}
