//! Business traffic, with a record of what became of each request and how long it took.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{
    shape::Place,
    support::{http, wait_until},
};

const PACE: Duration = Duration::from_millis(80);
const BASELINE_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Request {
    pub note: String,
    pub entry: Place,
    pub sent: Instant,
    pub ended: Instant,
    pub failure: Option<String>,
    /// For how long the sender, the gates and the services were ready to run and got no core.
    pub starved: Duration,
}

impl Request {
    pub fn send(client: &ureq::Agent, url: &str, entry: Place, note: String) -> Self {
        let sent = Instant::now();
        let reply = client.post(format!("{url}/notes")).send(&note);
        let answer =
            reply.and_then(|mut reply| Ok((reply.status(), reply.body_mut().read_to_string()?)));
        let is_acknowledged = matches!(&answer, Ok((status, _)) if status.is_success());
        let failure = (!is_acknowledged).then(|| format!("{answer:?}"));
        Self { note, entry, sent, ended: Instant::now(), failure, starved: Duration::ZERO }
    }
}

/// The processes that requests pass through.
pub type Carriers = Arc<Mutex<Vec<u32>>>;

/// By thread, the nanoseconds that it has spent in the kernel's run queue.
struct RunQueue(HashMap<PathBuf, u64>);

impl RunQueue {
    fn read(carriers: &Carriers) -> Self {
        let ids = carriers.lock().unwrap().clone();
        let threads = ids.iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/task"))).flatten();
        let threads =
            threads.flatten().map(|thread| thread.path()).chain(["/proc/thread-self".into()]);
        let waited = |thread: PathBuf| {
            let figures = fs::read_to_string(thread.join("schedstat")).ok()?;
            Some((thread, figures.split(' ').nth(1)?.parse().ok()?))
        };
        Self(threads.filter_map(waited).collect())
    }

    fn since(&self, earlier: &Self) -> Duration {
        let more = |(thread, now): (_, &u64)| {
            now.saturating_sub(earlier.0.get(thread).copied().unwrap_or(0))
        };
        Duration::from_nanos(self.0.iter().map(more).sum())
    }
}

/// Sends one request after another to one address.
pub struct Sender {
    stop: Arc<AtomicBool>,
    record: Arc<Mutex<Vec<Request>>>,
    thread: Option<JoinHandle<()>>,
}

impl Sender {
    pub fn start(url: String, entry: Place, carriers: Carriers) -> Self {
        let (stop, record) = <(Arc<AtomicBool>, Arc<Mutex<Vec<Request>>>)>::default();
        let (stopped, requests) = (stop.clone(), record.clone());
        let thread = thread::spawn(move || {
            let client = http();
            let mut baseline = (Instant::now(), RunQueue::read(&carriers));
            for number in (0..).take_while(|_| !stopped.load(Relaxed)) {
                let note = format!("business {entry:?} {number}");
                let mut request = Request::send(&client, &url, entry, note);
                if baseline.0.elapsed() > BASELINE_EVERY {
                    let now = RunQueue::read(&carriers);
                    request.starved = now.since(&baseline.1);
                    baseline = (Instant::now(), now);
                }
                requests.lock().unwrap().push(request);
                thread::sleep(PACE);
            }
        });
        Self { stop, record, thread: Some(thread) }
    }

    /// Returns once a request that was sent after `time` has been acknowledged.
    pub fn await_success_after(&self, time: Instant) {
        wait_until("business traffic to get through", || {
            let record = self.record.lock().unwrap();
            record.last().is_some_and(|last| last.sent > time && last.failure.is_none())
        });
    }

    pub fn finish(mut self) -> Vec<Request> {
        self.stop.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap();
        self.record.lock().unwrap().clone()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
