use insitu_model::Plan;

use super::{Global, SelectionArgs};
use crate::{connect::Connection, exit::Exit, process::Finished, report, submit};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let loaded = global.load()?;
    let submission = submit::submission(&loaded, &args.selection.into())?;
    let plan: Plan =
        Connection::open(global).await?.control.plan(submission).await?.get_ref().read()?;
    report::print(global, &plan, || report::plan::describe(&plan, &loaded.system))?;
    Ok(Exit::Pass)
}
