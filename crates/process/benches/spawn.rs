//! What supervision costs: `cargo bench -p insitu-process`.

use std::{error::Error, process::Command, time::Instant};

use insitu_process::{Child, Spec};

const ROUNDS: usize = 200;

fn report(what: &str, mut millis: Vec<f64>) {
    millis.sort_by(f64::total_cmp);
    println!(
        "{what:32} median {:6.2} ms   p99 {:7.2} ms",
        millis[ROUNDS / 2],
        millis[ROUNDS * 99 / 100]
    );
}

fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut plain = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        Command::new("/bin/true").env_clear().output()?;
        plain.push(millis_since(began));
    }
    report("std::process, whole run", plain);
    for (name, low_priority) in [("supervised", false), ("low priority", true)] {
        let (mut spawns, mut runs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let mut child = Child::spawn(Spec { low_priority, ..Spec::new(["/bin/true"]) }).await?;
            spawns.push(millis_since(began));
            child.wait().await?;
            runs.push(millis_since(began));
        }
        report(&format!("{name}, spawn"), spawns);
        report(&format!("{name}, whole run"), runs);
    }
    Ok(())
}
