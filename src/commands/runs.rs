use insitu_model::{Plan, Run};
use insitu_proto::v1::{RunName, RunQuery};

use super::Global;
use crate::{connect::Connection, exit::Exit, process::Finished, report};

#[derive(clap::Args)]
pub struct Args {
    /// Show this run in full
    id: Option<String>,
    /// How many runs to list
    #[arg(long, default_value_t = 50)]
    limit: u32,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let Connection { control, link, .. } = &mut Connection::open(global).await?;
    if let Some(id) = args.id {
        let name = RunName { id };
        let run: Run = control.get_run(name.clone()).await?.get_ref().read()?;
        let mut held = String::new();
        if run.awaits_review() && !global.json {
            let plan: Plan = link.operations().get_plan(name).await?.get_ref().read()?;
            held = report::plan::outline(&plan, &[]) + "\n";
        }
        report::print(global, &run, || held + &report::run::describe(&run))?;
    } else {
        let runs: Vec<Run> =
            control.list_runs(RunQuery { limit: args.limit }).await?.get_ref().read()?;
        report::print(global, &runs, || report::run::list(&runs))?;
    }
    Ok(Exit::Pass)
}
