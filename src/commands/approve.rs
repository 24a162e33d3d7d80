use insitu_model::{Plan, Run};
use insitu_proto::v1::{DecideRequest, RunName};

use super::Global;
use crate::{
    connect::Connection,
    exit::Exit,
    follow::until_ended,
    process::Finished,
    report::{self, progress::Progress},
};

#[derive(clap::Args)]
pub struct Args {
    /// The run, as `insitu runs` lists it
    id: String,
    /// Only show the plan
    #[arg(long, conflicts_with_all = ["reject", "comment", "revision", "wait"])]
    show: bool,
    /// End the run as inconc instead, with no test started
    #[arg(long)]
    reject: bool,
    /// Recorded with the decision
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    /// Decide only if the plan is still at this revision, which --show prints
    #[arg(long, value_name = "N")]
    revision: Option<u32>,
    /// Wait for the verdict, and exit with it
    #[arg(long)]
    wait: bool,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let Args { id, show, reject, comment, revision, wait } = args;
    let (mut connection, name) = (Connection::open(global).await?, RunName { id: id.clone() });
    let mut operations = connection.link.operations();
    if show {
        let run: Run = connection.control.get_run(name.clone()).await?.get_ref().read()?;
        let plan: Plan = operations.get_plan(name).await?.get_ref().read()?;
        report::print(global, &plan, || {
            report::plan::outline(&plan, &[]) + &report::run::review(&run)
        })?;
        return Ok(Exit::Pass);
    }
    let request = DecideRequest { run: id, approve: !reject, revision, comment };
    let run: Run = operations.decide(request).await?.get_ref().read()?;
    if !wait {
        report::print(global, &run, || report::run::review(&run))?;
        return Ok(Exit::Pass);
    }
    let run = until_ended(&mut connection.control, &name, &Progress::new()).await?;
    report::print(global, &run, || report::run::describe(&run))?;
    Ok(run.verdict.unwrap_or_default().into())
}
