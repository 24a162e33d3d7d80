use insitu_model::NodeStatus;
use insitu_proto::v1::DrainRequest;

use super::Global;
use crate::{connect::Connection, exit::Exit, process::Finished, report};

#[derive(clap::Args)]
pub struct Args {
    /// The node, as `insitu nodes` lists it
    node: String,
    /// Let tests return
    #[arg(long)]
    undo: bool,
}

pub async fn execute(Args { node, undo }: Args, global: &Global) -> Finished {
    global.running_coordinator()?;
    let mut operations = Connection::open(global).await?.link.operations();
    let request = DrainRequest { node, drained: !undo };
    let node: NodeStatus = operations.drain(request).await?.get_ref().read()?;
    let now =
        if undo { "takes tests again" } else { "is drained: its tests end, and it gets no more" };
    report::print(global, &node, || format!("{} {now}.\n", report::plain(&node.name)))?;
    Ok(Exit::Pass)
}
