//! A service that computes for each request, and clients that do not slow down when it does.

use std::{
    net::TcpListener,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use axum::{Router, routing::get};
use rustix::time::{ClockId, clock_gettime};

use crate::support::http;

pub const WARM_UP: Duration = Duration::from_millis(1500);
const WORK: Duration = Duration::from_millis(5);
const MEAN_GAP: Duration = Duration::from_millis(10);
const CLIENTS: usize = 32;

/// Uses this much CPU time, however long that takes.
pub fn compute(time: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let until = used() + time;
    while used() < until {
        (0..1000).for_each(|_| std::hint::spin_loop());
    }
}

pub struct Service {
    pub url: String,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router =
            Router::new().route("/health", get("ok")).route("/work", get(async || compute(WORK)));
        let serve =
            async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || runtime.block_on(serve).unwrap());
        Self { url }
    }

    /// The same Poisson arrivals each time. A latency counts from when its request was due.
    pub fn load(&self, window: Duration) -> Vec<Duration> {
        let (mut rng, began) = (fastrand::Rng::with_seed(1), Instant::now());
        let next = move |due: &Duration| Some(*due + MEAN_GAP.mul_f64(-(1.0 - rng.f64()).ln()));
        let schedule = std::iter::successors(Some(Duration::ZERO), next);
        let schedule = Mutex::new(schedule.take_while(|&due| due < WARM_UP + window));
        let client = || {
            let (client, url) = (http(), format!("{}/work", self.url));
            let request = |due: Duration| {
                thread::sleep(due.saturating_sub(began.elapsed()));
                assert!(client.get(&url).call().unwrap().status().is_success());
                (due >= WARM_UP).then(|| began.elapsed() - due)
            };
            std::iter::from_fn(|| schedule.lock().unwrap().next())
                .filter_map(request)
                .collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        })
    }
}
