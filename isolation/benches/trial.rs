//! What isolation adds to a test: `cargo bench -p insitu-isolation`. Needs redis-server.

use std::{error::Error, time::Instant};

use insitu_isolation::{CopyOrder, Isolator};

const ROUNDS: usize = 100;
const REDIS: &str = "command: [redis-server, --bind, '{{ host }}', --port, '{{ port }}']";

type Outcome = Result<(), Box<dyn Error>>;

async fn measure(what: &str, round: impl AsyncFn() -> Outcome) -> Outcome {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        round().await?;
        times.push(began.elapsed());
    }
    times.sort();
    println!("{what:28} median {:9.2?}   worst {:9.2?}", times[ROUNDS / 2], times[ROUNDS - 1]);
    Ok(())
}

async fn start_and_undo(isolator: &Isolator, duplicate: &str) -> Outcome {
    let trial = isolator.isolation(&"bench".into());
    let (duplicate, folder) = (serde_yaml::from_str(duplicate)?, trial.scratch()?);
    trial.start_copy(CopyOrder { duplicate, folder, ..CopyOrder::default() }).await?;
    trial.undo().await.broken.pop().map_or(Ok(()), |fault| Err(fault.into()))
}

#[tokio::main]
async fn main() -> Outcome {
    let home = tempfile::tempdir()?;
    let isolator = Isolator::open(home.path()).await?;
    measure("stub, start and undo", async || start_and_undo(&isolator, "stub: []").await).await?;
    measure("Redis, start and undo", async || start_and_undo(&isolator, REDIS).await).await?;
    measure("sweep with nothing left", async || Ok(Isolator::open(home.path()).await.map(drop)?))
        .await
}
