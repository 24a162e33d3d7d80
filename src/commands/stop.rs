use insitu_proto::v1::RunName;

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
}

pub async fn execute(Args { id }: Args, global: &Global) -> Finished {
    let (control, name) = (&mut Connection::open(global).await?.control, RunName { id });
    control.stop(name.clone()).await?;
    let run = until_ended(control, &name, &Progress::new()).await?;
    report::print(global, &run, || report::run::summary(&run))?;
    Ok(Exit::Pass)
}
