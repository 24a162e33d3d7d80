//! Records a random client at the sound shop's gate, and runs those tests against each version.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use clap::ValueEnum;
use insitu_model::{Run, Verdict};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Result, client::Client, fault::Fault, server::SOUND};

const REQUIRED: usize = 20;
/// Stays below what a gate copies.
const PAUSE: Duration = Duration::from_micros(500);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The client's seed
    #[arg(long, default_value = "1", requires = "recorded")]
    client: u64,
    /// How many requests it makes
    #[arg(long, default_value = "10000", requires = "recorded")]
    requests: usize,
    /// How often the tests run against the sound shop
    #[arg(long, default_value = "50", requires = "recorded")]
    runs: usize,
}

/// Killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn insitu(folder: &Path, arguments: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("insitu").args(arguments.split(' ')).current_dir(folder);
    command.env_clear().env("INSITU_HOME", folder.join("home"));
    Ok(command)
}

/// Returns what follows `text` in the first line that has it, and prints the later ones.
fn start(command: &mut Command, text: &str) -> Result<(Running, String)> {
    let (output, input) = std::io::pipe()?;
    let running =
        Running(command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn()?);
    // The command holds the pipe's other end until it gets new ones.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut lines, mut before) =
        (BufReader::new(output).lines().map_while(std::io::Result::ok), String::new());
    let rest = lines
        .by_ref()
        .inspect(|line| before += line)
        .find_map(|line| Some(line.split_once(text)?.1.to_owned()));
    std::thread::spawn(move || lines.for_each(|line| println!("{line}")));
    Ok((running, rest.ok_or(before)?))
}

pub fn play(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    // A twin listens where the live shop does, so the port is in the command.
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut shop = Command::new(std::env::current_exe()?);
    let _shop = start(shop.args(["--serve", &port.to_string()]).current_dir(folder), "SHOP=")?;
    let gate = format!("gate shop --listen 127.0.0.1:0 --upstream http://127.0.0.1:{port}");
    let (_gate, address) = start(&mut insitu(folder, &gate)?, "listening on ")?;
    let describe = |version: &str| {
        let shop = format!("{{ address: 'http://{address}/{version}', duplicate: twin }}");
        fs::write(
            folder.join("insitu.yaml"),
            format!("include: tests.yaml\ncomponents:\n  shop: {shop}\n"),
        )
    };

    describe(SOUND)?;
    let began = Instant::now();
    let (mut recording, _) =
        start(&mut insitu(folder, "record shop --for 10m -o tests.yaml")?, "Recording")?;
    let mut client = Client::new(&format!("http://{address}/{SOUND}"), options.client)?;
    for _ in 0..options.requests {
        client.send_one()?;
        std::thread::sleep(PAUSE);
    }
    let traffic = began.elapsed();
    kill_process(Pid::from_child(&recording.0), Signal::INT)?;
    if !recording.0.wait()?.success() {
        return Err("the recording failed".into());
    }
    println!(
        "The traffic took {traffic:.0?}, and writing the tests {:.0?}.\n",
        began.elapsed() - traffic
    );

    let run = || -> Result<Run> {
        let ran = insitu(folder, "run --json")?.env("PASSWORD", "sesame").output()?;
        Ok(serde_json::from_slice(&ran.stdout)
            .map_err(|_| String::from_utf8_lossy(&ran.stderr).into_owned())?)
    };
    let (began, mut passes) = (Instant::now(), 0);
    for _ in 0..options.runs {
        match run()? {
            Run { verdict: Some(Verdict::Pass), .. } => passes += 1,
            Run { reason, .. } => {
                println!("the sound shop did not pass: {}", reason.unwrap_or_default())
            }
        }
    }
    let each = began.elapsed() / options.runs.max(1) as u32;
    let (faults, mut found) = (Fault::value_variants(), 0);
    for fault in faults.iter().map(|fault| fault.name()) {
        describe(&fault)?;
        let tests = run()?.tests;
        let failed = tests.iter().filter(|test| test.outcome.verdict == Verdict::Fail).count();
        println!("{fault:26}{failed} of {} tests fail", tests.len());
        found += usize::from(failed > 0);
    }
    println!("\nThe recorded tests found {found} of {} faults.", faults.len());
    println!("The sound shop passed {passes} of {} runs, of {each:.1?} each.", options.runs);
    if found < REQUIRED || passes < options.runs {
        Err("the recorded tests fell short".into())
    } else {
        Ok(())
    }
}
