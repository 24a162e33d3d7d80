use std::path::PathBuf;

use insitu_state::Home;
use insitu_store::{Contents, Postgres};

use super::Global;
use crate::{
    exit::{Exit, Failure},
    process::Finished,
    report,
};

#[derive(clap::Args)]
pub struct StoreArgs {
    /// A PostgreSQL database, as postgres://USER@HOST/NAME. Without one, SQLite in INSITU_HOME
    #[arg(long, value_name = "URL", env = "INSITU_STORE", hide_env_values = true)]
    store: Option<String>,
}

impl StoreArgs {
    /// Parsed here, as clap would print the password in its error.
    pub fn postgres(&self) -> Result<Option<Postgres>, Failure> {
        Ok(self.store.as_deref().filter(|url| !url.is_empty()).map(str::parse).transpose()?)
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The backup
    #[arg(value_name = "FILE")]
    backup: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
}

pub async fn back_up(Args { backup, store }: Args, global: &Global) -> Finished {
    let home = Home::from_environment()?;
    let contents = insitu_store::back_up(&home, store.postgres()?, &backup).await?;
    report::print(global, &contents, || {
        format!(
            "Wrote {} to {}. It holds the CA's key: keep it private.\n",
            describe(contents),
            backup.display()
        )
    })?;
    Ok(Exit::Pass)
}

pub async fn restore(Args { backup, store }: Args, global: &Global) -> Finished {
    let home = Home::from_environment()?;
    let contents = insitu_store::restore(&home, store.postgres()?, &backup).await?;
    report::print(global, &contents, || format!("Restored {}.\n", describe(contents)))?;
    Ok(Exit::Pass)
}

fn describe(Contents { runs, systems, credentials }: Contents) -> String {
    let count = |number, noun| report::counted(number as usize, noun);
    format!(
        "{}, {} and {}",
        count(runs, "run"),
        count(systems, "system"),
        count(credentials, "credential")
    )
}
