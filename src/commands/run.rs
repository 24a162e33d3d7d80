use std::path::PathBuf;

use super::{Global, SelectionArgs};
use crate::{
    connect::Connection,
    follow::follow,
    process::{Finished, Interrupts},
    report, submit,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let junit = args.junit.as_deref().map(report::junit::create).transpose()?;
    let loaded = global.load()?;
    let mut connection = Connection::open(global).await?;
    let mut submission = submit::submission(&loaded, &args.selection.into())?;
    submit::attach_files(&mut submission, &loaded, &mut connection).await?;
    drop(loaded);

    let mut interrupts = Interrupts::catch()?;
    let name = connection.control.start(submission).await?.into_inner();
    let run = follow(&mut connection, name, &mut interrupts).await?;
    report::print(global, &run, || report::run::describe(&run))?;
    if let Some(file) = junit {
        report::junit::write(file, &run)?;
    }
    Ok(run.verdict.unwrap_or_default().into())
}
