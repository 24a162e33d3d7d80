use std::path::PathBuf;

use insitu_model::{Plan, Selection};
use insitu_proto::ABRIDGED_HEADER;
use tonic::metadata::MetadataValue;

use super::{Global, SelectionArgs};
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    plan_file::PlanFile,
    process::Finished,
    report::{self, file::OutputFile},
    submit,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Also write the plan for editing and for `run --plan`: YAML, or JSON if FILE ends in .json
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print Markdown, as for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let (loaded, selection) = (global.load(false)?, Selection::from(args.selection));
    let system = &loaded.system;
    let mut submission = submit::submission(&loaded, &selection)?;
    let mut connection =
        Connection::open_for_tests(global, loaded.system.may_need_a_seal()).await?;
    // A file may be built only before the run, so only a plan file needs them all.
    match submit::list_files(&mut submission, &loaded, &connection.home) {
        Err(failure) if args.output.is_some() => return Err(failure),
        Err(failure) => report::warn(&format!(
            "the tests' files are not compared with their last pass: {}",
            failure.message
        )),
        Ok(()) => {}
    }
    let mut request = tonic::Request::new(submission.clone());
    if !(global.json || args.markdown || args.output.is_some()) {
        request.metadata_mut().insert(ABRIDGED_HEADER, MetadataValue::from_static("true"));
    }
    let plan: Plan = connection.control.plan(request).await?.get_ref().read()?;
    if let Some(path) = args.output {
        let file = PlanFile::new(&plan, system, &submission, &selection)?;
        let text = if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
            serde_json::to_string_pretty(&file).map_err(Failure::error)? + "\n"
        } else {
            file.into_yaml().map_err(Failure::error)?
        };
        OutputFile::create(&path)?.write(&text)?;
    }
    let describe = if args.markdown { report::markdown::describe } else { report::plan::describe };
    report::print(global, &plan, || describe(&plan, system))?;
    // The process is about to end, and freeing a large plan takes as long as printing it.
    std::mem::forget((plan, loaded));
    Ok(Exit::Pass)
}
