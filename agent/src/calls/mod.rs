//! Watches which component connects to which. Each watch has a thread, as looking blocks.

mod callees;
mod footprints;
mod layout;
mod members;
mod pace;
mod running;
mod tracker;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc},
    time::Instant,
};

pub(crate) use footprints::Meters;
use insitu_host::KnownServers;
use insitu_isolation::{Containers, Isolator};
use insitu_model::{CallPurpose, CallQuery, Sightings};
use parking_lot::Mutex;
pub(crate) use running::running;
use tokio::{runtime::Handle, sync::oneshot};

use self::{
    layout::{Gate, Layout},
    pace::Pace,
    tracker::Tracker,
};

/// By the token that the coordinator gave each.
#[derive(Default)]
pub(crate) struct CallWatches {
    watches: Mutex<HashMap<String, mpsc::Sender<Question>>>,
    /// Each background watch holds a clone, so that they can share one budget.
    background: Arc<()>,
    servers: Arc<KnownServers>,
}

struct Question {
    awaits_undeclared: bool,
    answer: oneshot::Sender<Sightings>,
}

impl CallWatches {
    /// The receiver is told once the connections that exist now have been looked at.
    pub fn start(
        &self,
        token: String,
        query: CallQuery,
        isolator: Isolator,
    ) -> io::Result<oneshot::Receiver<()>> {
        let ((ask, questions), (tell_begun, begun)) = (mpsc::channel(), oneshot::channel());
        let is_background = query.purpose == CallPurpose::Background;
        let pace = Pace::new(query.purpose, is_background.then(|| self.background.clone()));
        let (runtime, servers) = (Handle::current(), self.servers.clone());
        let watch = move || {
            let locate = || locate(&query, &isolator, &servers, &runtime);
            watch(&query, locate, pace, tell_begun, &questions);
        };
        std::thread::Builder::new().name("calls".into()).spawn(watch)?;
        self.watches.lock().insert(token, ask);
        Ok(begun)
    }

    /// The receiver fails if there is no such watch, or if it ends first.
    pub fn read(&self, token: &str, awaits_undeclared: bool) -> oneshot::Receiver<Sightings> {
        let (answer, answered) = oneshot::channel();
        if let Some(watch) = self.watches.lock().get(token) {
            watch.send(Question { awaits_undeclared, answer }).ok();
        }
        answered
    }

    pub fn end(&self, token: &str) {
        self.watches.lock().remove(token);
    }

    pub fn end_all(&self) {
        self.watches.lock().clear();
    }
}

/// It blocks.
fn locate(
    query: &CallQuery,
    isolator: &Isolator,
    servers: &KnownServers,
    runtime: &Handle,
) -> Layout {
    let gates = runtime.block_on(gates(isolator));
    Layout::find(query, &gates, servers, || {
        runtime.block_on(Containers::list()).map_err(|it| it.to_string())
    })
}

async fn gates(isolator: &Isolator) -> Vec<Gate> {
    let gates = isolator.known_gates().await.into_iter();
    gates
        .filter_map(|it| {
            Some(Gate {
                upstream: it.upstream.parse().ok()?,
                listen: it.listen,
                component: it.component,
            })
        })
        .collect()
}

/// Returns when nobody can ask any more.
fn watch(
    query: &CallQuery,
    locate: impl Fn() -> Layout,
    mut pace: Pace,
    tell_begun: oneshot::Sender<()>,
    questions: &mpsc::Receiver<Question>,
) {
    let mut tracker = Tracker::new(query, locate());
    let (mut located, mut swept) = (Instant::now(), Instant::now());
    let begins = located + pace.wait_for(tracker.recent_unowned());
    let (mut tell_begun, mut awaiting) = (Some(tell_begun), None::<oneshot::Sender<_>>);
    loop {
        if let Some(begun) = tell_begun.take_if(|_| tracker.has_news || Instant::now() >= begins) {
            begun.send(()).ok();
        }
        if let Some(answer) = awaiting.take_if(|_| tracker.has_news) {
            tracker.has_news = false;
            answer.send(tracker.sightings()).ok();
        }
        match questions.recv_timeout(pace.pause(tracker.is_idle())) {
            Ok(Question { awaits_undeclared: true, answer }) => awaiting = Some(answer),
            Ok(Question { answer, .. }) => {
                tracker.catch_up();
                answer.send(tracker.sightings()).ok();
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(_) if located.elapsed() >= pace.locate_every => {
                tracker.move_to(locate());
                located = Instant::now();
            }
            Err(_) if swept.elapsed() >= pace.sweep_every => {
                tracker.sweep();
                swept = Instant::now();
            }
            Err(_) => tracker.look(),
        }
    }
}
