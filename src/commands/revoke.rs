use insitu_proto::{
    access::MemberStatus,
    v1::{Empty, Revocation},
};

use super::Global;
use crate::{connect::Connection, exit::Exit, process::Finished, report};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NODE")]
    node: String,
    /// Let the name be used again. An agent that had joined needs a new join token
    #[arg(long)]
    lift: bool,
}

pub async fn execute(Args { node, lift }: Args, global: &Global) -> Finished {
    let connection = Connection::open(global).await?;
    connection.link.access().revoke_node(Revocation { node: node.clone(), lift }).await?;
    let summary = || match lift {
        true => format!("Lifted the revocation of {node}.\n"),
        false => format!("Revoked the node {node}. Revoke any token that it holds as well.\n"),
    };
    report::print(global, &serde_json::json!({ "node": node, "revoked": !lift }), summary)?;
    Ok(Exit::Pass)
}

pub async fn list_members(global: &Global) -> Finished {
    let connection = Connection::open(global).await?;
    let members: Vec<MemberStatus> =
        connection.link.access().list_members(Empty {}).await?.get_ref().read()?;
    report::print(global, &members, || report::access::members(&members))?;
    Ok(Exit::Pass)
}
