use insitu_model::Mark;
use insitu_proto::v1::ClearRequest;

use super::Global;
use crate::{connect::Connection, exit::Exit, process::Finished, report};

#[derive(clap::Args)]
pub struct Args {
    /// The component, or either end of the hop that lost the tag
    #[arg(value_name = "NAME")]
    component: String,
}

pub async fn execute(Args { component }: Args, global: &Global) -> Finished {
    let request = ClearRequest { component: component.clone() };
    // The coordinator does not know a system that has neither run nor been applied.
    let is_in_file = || {
        insitu_config::load(&global.file)
            .is_ok_and(|file| file.system.components.contains_key(&component))
    };
    let lifted: Vec<Mark> = match Connection::open(global).await?.control.clear(request).await {
        Err(status) if status.code() == tonic::Code::NotFound && is_in_file() => Vec::new(),
        answer => answer?.get_ref().read()?,
    };
    let line = |mark: &Mark| match mark.hop_end() {
        Some(to) => format!("Lifted the lost-tag mark on {} → {to}.\n", mark.component),
        None => format!("Lifted the dirty mark on {}.\n", mark.component),
    };
    let summary = || {
        if lifted.is_empty() {
            format!("{component} has no mark.\n")
        } else {
            lifted.iter().map(line).collect()
        }
    };
    report::print(global, &serde_json::json!({ "lifted": lifted }), summary)?;
    Ok(Exit::Pass)
}
