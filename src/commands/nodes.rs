use std::{io::Write, time::Duration};

use console::Term;
use insitu_model::NodeStatus;
use insitu_proto::v1::Empty;
use tonic::{Code, Status};

use super::Global;
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::{Finished, Interrupts},
    report,
};

const REDRAW_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Draw bars, again each second until Ctrl-C. With --json, print one line each time
    #[arg(short, long)]
    watch: bool,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let mut connection = Connection::open_for_tests(global, true).await?;
    if let Some(agent) = &connection.agent {
        agent.sample_cpu().await;
        // The agent's stream is served by other tasks of this thread.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let nodes = list(&mut connection).await?;
    if args.watch {
        let mut interrupts = Interrupts::catch()?;
        tokio::select! {
            ended = watch(&mut connection, nodes, global) => ended?,
            () = interrupts.next() => {}
        }
    } else {
        report::print(global, &nodes, || report::nodes::describe(&nodes))?;
    }
    Ok(Exit::Pass)
}

async fn list(connection: &mut Connection) -> Result<Vec<NodeStatus>, Status> {
    connection.control.list_nodes(Empty {}).await?.get_ref().read()
}

/// Ends when nobody reads any more. It outlasts a restart of the coordinator.
async fn watch(
    connection: &mut Connection,
    first: Vec<NodeStatus>,
    global: &Global,
) -> Result<(), Failure> {
    let (terminal, mut drawn_lines) = (Term::buffered_stdout(), 0);
    let mut latest = Ok::<_, Status>(first);
    loop {
        let size = terminal.size_checked().filter(|_| !global.json);
        let frame = match &latest {
            Ok(nodes) if global.json => {
                serde_json::to_string(nodes).map_err(Failure::error)? + "\n"
            }
            Ok(nodes) => report::bars::draw(nodes, size),
            Err(_) if global.json => String::new(),
            Err(_) => "The coordinator does not answer.\n".into(),
        };
        let drawn = (terminal.clear_last_lines(drawn_lines))
            .and_then(|()| (&terminal).write_all(frame.as_bytes()))
            .and_then(|()| terminal.flush());
        if drawn.is_err() {
            return Ok(());
        }
        drawn_lines = size.map_or(0, |_| frame.lines().count());
        tokio::time::sleep(REDRAW_EVERY).await;
        latest = match list(connection).await {
            Err(status) if status.code() == Code::Unauthenticated => return Err(status.into()),
            latest => latest,
        };
    }
}
