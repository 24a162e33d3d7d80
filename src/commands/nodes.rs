use std::time::Duration;

use insitu_model::NodeStatus;
use insitu_proto::v1::Empty;

use super::Global;
use crate::{connect::Connection, exit::Exit, process::Finished, report};

/// CPU use is a difference between two readings, and the kernel counts in hundredths of a second.
const CPU_SAMPLE: Duration = Duration::from_millis(250);

pub async fn execute(global: &Global) -> Finished {
    let mut connection = Connection::open(global).await?;
    if let Some(agent) = &connection.agent {
        tokio::time::sleep(CPU_SAMPLE).await;
        agent.report_reading();
        // The agent's stream is served by other tasks of this thread.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let nodes: Vec<NodeStatus> = connection.control.list_nodes(Empty {}).await?.get_ref().read()?;
    report::print(global, &nodes, || report::nodes::describe(&nodes))?;
    Ok(Exit::Pass)
}
