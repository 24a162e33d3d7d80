//! What a hold costs, and whether a long queue is answered in full. Takes the path of `insitu`.

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use insitu_gate::{Control, State, Terms, discover};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const HOLDS: usize = 100;
const QUEUE: usize = 10_000;
const BUSINESS: &[u8] = b"POST / HTTP/1.1\r\nhost: bench\r\n\r\n";
const TEST: &[u8] = b"POST / HTTP/1.1\r\nhost: bench\r\nx-insitu-test: bench\r\n\r\n";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let Some(binary) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        println!("usage: cargo bench -p insitu-gate -- /PATH/TO/insitu");
        return Ok(());
    };
    rlimit::increase_nofile_limit(2 * QUEUE as u64)?;
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("state"), "business")?;
    let (upstream, served) = start_upstream(home.path().join("state")).await?;
    let mut process = Command::new(binary)
        .args(["gate", "bench", "--listen", "127.0.0.1:0", "--upstream"])
        .arg(format!("http://{upstream}"))
        .env("INSITU_HOME", home.path())
        .kill_on_drop(true)
        .spawn()?;
    let gate = loop {
        if let Some(gate) = discover(&home.path().join("gates")).await.pop() {
            break gate;
        }
        if let Some(status) = process.try_wait()? {
            return Err(format!("the gate ended with {status}").into());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    let terms = Terms {
        snapshot: ["cp", "state", "saved"].map(Into::into).into(),
        restore: ["cp", "saved", "state"].map(Into::into).into(),
        state: State { files: vec!["state".into()], ..State::default() },
        folder: home.path().into(),
        max_hold: Duration::from_secs(60),
        ..Terms::default()
    };
    cost_of_a_hold(&gate, &terms, upstream).await?;
    long_queue(&gate, &terms, &served).await?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id().unwrap_or(0)))?;
    println!("the gate's {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or(""));
    Ok(())
}

/// Times the same snapshot, test and restore without the gate and within its hold.
async fn cost_of_a_hold(gate: &Control, terms: &Terms, upstream: SocketAddr) -> Outcome<()> {
    let mut direct = TcpStream::connect(upstream).await?;
    let mut gated = TcpStream::connect(gate.info().listen).await?;
    let (mut bare, mut held, mut added) = (Vec::new(), Vec::new(), Vec::new());
    let run = |command: &[String]| {
        Command::new(&command[0]).args(&command[1..]).current_dir(&terms.folder).status()
    };
    // The first hold is longer, as the gate has not seen the state change yet.
    for round in 0..=HOLDS {
        let began = Instant::now();
        run(&terms.snapshot).await?;
        exchange(&mut direct, TEST).await?;
        run(&terms.restore).await?;
        let alone = began.elapsed();

        let mut lease = gate.hold("bench", terms.clone()).await?;
        lease.snapshot().await?;
        exchange(&mut gated, TEST).await?;
        lease.revoke().await?;
        lease.restore().await?;
        let report = lease.release().await?;
        if round == 0 {
            continue;
        }
        bare.push(alone);
        held.push(report.held);
        added.push(report.held.saturating_sub(alone));
    }
    for (name, mut times) in [("without a gate", bare), ("held", held), ("added", added)] {
        times.sort();
        let (median, p99) = (times[HOLDS / 2], times[HOLDS * 99 / 100]);
        println!("{name:15} median {median:.2?}, p99 {p99:.2?}");
    }
    Ok(())
}

async fn long_queue(gate: &Control, terms: &Terms, served: &AtomicUsize) -> Outcome<()> {
    let mut lease = gate.hold("bench", terms.clone()).await?;
    lease.snapshot().await?;
    served.store(0, Relaxed);
    let mut clients = Vec::new();
    for _ in 0..QUEUE {
        let mut client = TcpStream::connect(gate.info().listen).await?;
        client.write_all(BUSINESS).await?;
        clients.push(client);
    }
    // The gate accepts in order, so it has the whole queue when it answers this.
    exchange(&mut TcpStream::connect(gate.info().listen).await?, TEST).await?;
    lease.restore().await?;
    let early = served.swap(0, Relaxed) - 1;

    let began = Instant::now();
    let queued = lease.release().await?.traffic.untagged;
    let answers = clients.iter_mut().map(answer);
    let answered = try_join_all(answers).await?.len();
    let (took, delivered) = (began.elapsed(), served.load(Relaxed));
    println!(
        "{queued} held, {early} leaked, {delivered} delivered, {answered} answered in {took:.0?}"
    );
    if early > 0 || delivered != QUEUE {
        return Err("requests were leaked, lost or doubled".into());
    }
    Ok(())
}

async fn exchange(stream: &mut TcpStream, request: &[u8]) -> Outcome<()> {
    stream.write_all(request).await?;
    answer(stream).await
}

async fn answer(stream: &mut TcpStream) -> Outcome<()> {
    let mut head = Vec::with_capacity(256);
    while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await? > 0 {}
    if head.starts_with(b"HTTP/1.1 200") {
        return Ok(());
    }
    Err(format!("unexpected answer {:?}", String::from_utf8_lossy(&head)).into())
}

async fn start_upstream(state: PathBuf) -> Outcome<(SocketAddr, Arc<AtomicUsize>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, served) = (listener.local_addr()?, Arc::new(AtomicUsize::new(0)));
    let counter = served.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (counter, state) = (counter.clone(), state.clone());
            let service = service_fn(move |request: Request<_>| {
                if request.headers().contains_key("x-insitu-test") {
                    std::fs::write(&state, "test").ok();
                }
                counter.fetch_add(1, Relaxed);
                async { Ok::<_, Infallible>(Response::new(String::new())) }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok((address, served))
}
