use std::{fs::File, io::Write, path::PathBuf};

use super::{Global, SelectionArgs};
use crate::{
    connect::Connection,
    exit::Failure,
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
    // Opened first: an older report must not outlive a run that breaks, and a bad path should cost no run.
    let create = |path: &PathBuf| {
        std::fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| File::create(path))
            .map_err(|error| Failure::input(format!("cannot write {}: {error}", path.display())))
    };
    let junit = args.junit.as_ref().map(create).transpose()?;
    let loaded = global.load()?;
    let mut connection = Connection::open(global).await?;
    let mut submission = submit::submission(&loaded, &args.selection.into())?;
    submit::attach_files(&mut submission, &loaded, &mut connection).await?;
    drop(loaded);

    let mut interrupts = Interrupts::catch()?;
    let name = connection.control.start(submission).await?.into_inner();
    let run = follow(&mut connection, name, &mut interrupts).await?;
    report::print(global, &run, || report::run::describe(&run))?;
    if let Some(mut file) = junit {
        let xml = report::junit::render(&run).map_err(Failure::error)?;
        file.write_all(xml.as_bytes())
            .map_err(|error| Failure::error(format!("cannot write the JUnit file: {error}")))?;
    }
    Ok(run.verdict.unwrap_or_default().into())
}
