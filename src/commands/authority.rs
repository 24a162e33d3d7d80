use insitu_proto::{
    access::AuthorityStatus,
    v1::{Empty, Retirement},
};

use super::Global;
use crate::{
    connect::Connection,
    exit::Exit,
    process::Finished,
    report::{self, plain, some_of},
};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show its fingerprint, and who still depends on the one before
    Show,
    /// Make a new one. The old one stays valid, and connected agents move to the new one by themselves
    Rotate,
    /// End the old one, once nothing depends on it
    Retire {
        /// Also if nodes or tokens still do. Those tokens are revoked, and those nodes must join again
        #[arg(long)]
        force: bool,
    },
}

pub async fn execute(action: Action, global: &Global) -> Finished {
    let mut access = Connection::open(global).await?.link.access();
    let answer = match action {
        Action::Show => access.show_authority(Empty {}).await,
        Action::Rotate => access.rotate_authority(Empty {}).await,
        Action::Retire { force } => access.retire_authority(Retirement { force }).await,
    };
    let status: AuthorityStatus = answer?.get_ref().read()?;
    report::print(global, &status, || plain(&describe(&status)))?;
    Ok(Exit::Pass)
}

fn describe(AuthorityStatus { current, previous, nodes, tokens }: &AuthorityStatus) -> String {
    let mut text = format!("The authority is {current}.\n");
    if let Some(previous) = previous {
        text += &format!("The one before, {previous}, is valid until `insitu authority retire`.\n");
    }
    for (heading, names) in [
        ("Nodes that have yet to renew", nodes),
        ("Tokens to revoke, and to make anew if they are in use", tokens),
    ] {
        text.extend((!names.is_empty()).then(|| format!("{heading}: {}\n", some_of(names, 30))));
    }
    text
}
