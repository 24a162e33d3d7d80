use insitu_model::Period;
use insitu_proto::{access::AuditEntry, v1::AuditQuery};

use super::Global;
use crate::{connect::Connection, exit::Exit, process::Finished, report};

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look, such as 24h
    #[arg(long, value_name = "TIME")]
    since: Option<Period>,
    /// The most entries to show
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
}

pub async fn execute(Args { since, limit }: Args, global: &Global) -> Finished {
    let query = AuditQuery { limit, within_ms: since.map(|since| since.as_millis() as u64) };
    let connection = Connection::open(global).await?;
    let entries: Vec<AuditEntry> =
        connection.link.access().read_audit(query).await?.get_ref().read()?;
    report::print(global, &entries, || report::access::audit(&entries))?;
    Ok(Exit::Pass)
}
