//! What isolation adds to a test: `cargo bench -p insitu-isolation`. Needs redis-server.

use std::{
    error::Error,
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use insitu_isolation::{CopyOrder, Isolator, available_seal};
use insitu_model::SealKind;

const ROUNDS: usize = 100;
const REDIS: &str =
    "command: [redis-server, --bind, '{{ host }}', --port, '{{ port }}']\nunconfined: true";

type Outcome = Result<(), Box<dyn Error>>;

fn show(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("{what:36} median {:9.2?}   worst {:9.2?}", times[ROUNDS / 2], times[ROUNDS - 1]);
}

async fn measure(what: &str, isolator: &Isolator, duplicate: &str) -> Outcome {
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (trial, began) = (isolator.isolation(&"bench".into()), Instant::now());
        let (duplicate, folder) = (serde_yaml::from_str(duplicate)?, trial.scratch()?);
        trial.start_copy(CopyOrder { duplicate, folder, ..CopyOrder::default() }).await?;
        starts.push(began.elapsed());
        let began = Instant::now();
        trial.undo().await.broken.pop().map_or(Ok(()), Err)?;
        ends.push(began.elapsed());
    }
    show(&format!("{what}, start"), starts);
    show(&format!("{what}, undo"), ends);
    Ok(())
}

/// What Redis takes by itself.
fn measure_without_insitu() -> Outcome {
    let mut starts = Vec::new();
    for _ in 0..ROUNDS {
        let (socket, began) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, Instant::now());
        let mut redis = Command::new("redis-server");
        redis.args(["--bind", "127.0.0.1", "--port", &socket.port().to_string()]);
        let mut redis = redis.stdout(Stdio::null()).spawn()?;
        while TcpStream::connect(socket).is_err() && redis.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        starts.push(began.elapsed());
        redis.kill().and_then(|()| redis.wait())?;
    }
    show("Redis without insitu, start", starts);
    Ok(())
}

#[tokio::main]
async fn main() -> Outcome {
    let home = tempfile::tempdir()?;
    let isolator = Isolator::open(home.path()).await?;
    measure("stub", &isolator, "stub: []").await?;
    measure_without_insitu()?;
    let strongest = available_seal().await;
    let kinds = [SealKind::Namespaces, SealKind::Landlock, SealKind::Unconfined];
    for kind in kinds.into_iter().skip_while(|&kind| kind != strongest) {
        measure(&format!("Redis, {kind}"), &isolator.clone().with_seal(kind), REDIS).await?;
    }
    Ok(())
}
