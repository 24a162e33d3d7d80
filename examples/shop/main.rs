//! Generated tests against seeded faults, beside random walks: `cargo run --example shop`.
//!
//! The program fails unless the generated tests find every fault, and all pass on the sound shop.
//! With `--recorded`, tests from a random client's traffic take their place.
//! Started under the name `insitu`, it is the command line, so that nothing else needs building.

mod client;
mod fault;
mod recorded;
mod server;
mod shop;
mod trial;

use std::{collections::BTreeSet, process::ExitCode};

use clap::{Parser, ValueEnum};
use tokio::net::TcpListener;

use crate::{fault::Fault, trial::Bench};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Options {
    /// How many sets of random walks to compare with
    #[arg(long, default_value = "10")]
    seeds: u64,
    /// Only serve, on this port: the sound shop at /sound, and each faulty one at /FAULT
    #[arg(long, value_name = "PORT")]
    serve: Option<u16>,
    /// Try tests that `insitu record` writes, in place of the model's
    #[arg(long)]
    recorded: bool,
    #[command(flatten)]
    recording: recorded::Options,
}

fn main() -> ExitCode {
    if std::env::args().next().as_deref() == Some("insitu") {
        return insitu_rt::main();
    }
    let options = Options::parse();
    match if options.recorded { recorded::play(&options.recording) } else { play(options) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn play(options: Options) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", options.serve.unwrap_or(0))).await?;
    let url = format!("http://{}", listener.local_addr()?);
    if options.serve.is_some() {
        println!("export SHOP={url}/{}", server::SOUND);
        return Ok(server::serve(listener).await?);
    }
    tokio::spawn(server::serve(listener));
    compare(&Bench::new(&url)?, options.seeds).await
}

async fn compare(bench: &Bench, seeds: u64) -> Result<()> {
    let generated = bench.try_tests(None).await?;
    let mut random = Vec::new();
    for seed in 1..=seeds {
        random.push(bench.try_tests(Some(seed)).await?);
    }
    let faults = Fault::value_variants();
    let (by_tour, by_purposes): (Vec<_>, Vec<_>) =
        generated.failed.iter().partition(|(_, test)| test.starts_with("shop-tour-"));
    let [by_tour, by_purposes] = [by_tour, by_purposes]
        .map(|failed| BTreeSet::from_iter(failed.iter().map(|(fault, _)| fault.as_str())));

    println!("\n{:26}{:8}{:10}random walks", "fault", "tour", "purposes");
    for fault in faults.iter().map(|fault| fault.name()) {
        let [tour, purposes] = [&by_tour, &by_purposes]
            .map(|found| if found.contains(fault.as_str()) { "found" } else { "-" });
        let hits = random.iter().filter(|walks| walks.found().contains(fault.as_str())).count();
        println!("{fault:26}{tour:8}{purposes:10}{hits} of {seeds}");
    }
    let counts: Vec<_> = random.iter().map(|walks| walks.found().len().to_string()).collect();
    let (found, all) = (generated.found().len(), faults.len());
    println!("\nThe generated tests found {found} of {all} faults, {} by the tour.", by_tour.len());
    println!("Random walks of the same length found, by seed: {}.", counts.join(", "));
    if found < all { Err("the generated tests missed a fault".into()) } else { Ok(()) }
}
