//! How the notes service calls others: soundly, or with one of the ways to mishandle the tag.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use serde_json::Value;

use super::http;

#[derive(clap::Args, Clone)]
pub struct Calling {
    /// A URL, or `NAME=URL` for one whose echo the probe relays.
    #[arg(long)]
    calls: Vec<String>,
    /// On every call, the probe's too.
    #[arg(long)]
    drops_tag: bool,
    /// On each Nth tagged write. The probe shows nothing of it.
    #[arg(long)]
    drops_tag_every: Option<u32>,
    /// Sends each tagged note once more, untagged and this much later.
    #[arg(long)]
    audits_after_ms: Option<u64>,
    /// Answers at once. An ordered queue sends tagged notes this much later, each until it is taken.
    #[arg(long)]
    queues_ms: Option<u64>,
    /// The first tag that it sees after the probe's stays on all later calls.
    #[arg(long)]
    keeps_tag: bool,
    /// Calls carry the last tag that it has seen, the probe's too, as from a thread-local that is never reset.
    #[arg(long)]
    never_resets_tag: bool,
    /// Passes notes on in capitals.
    #[arg(long)]
    shouts: bool,
    /// Passes the token on only as a trace id.
    #[arg(long)]
    only_traces: bool,
    /// Its probe calls nobody.
    #[arg(long)]
    shallow_probe: bool,
    #[arg(skip)]
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    tagged_writes: AtomicU32,
    kept: Mutex<Option<String>>,
    queue: OnceLock<mpsc::Sender<(String, Option<String>)>>,
}

impl Calling {
    fn callees(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let split =
            |text| str::split_once(text, '=').map_or((None, text), |(name, url)| (Some(name), url));
        self.calls.iter().map(String::as_str).map(split)
    }

    fn tagged<B>(
        &self,
        request: ureq::RequestBuilder<B>,
        tag: Option<&str>,
    ) -> ureq::RequestBuilder<B> {
        match tag.filter(|_| !self.drops_tag) {
            Some(tag) if self.only_traces => {
                request.header("traceparent", format!("00-{tag}-00f067aa0ba902b7-01"))
            }
            Some(tag) => request.header("x-insitu-test", tag),
            None => request,
        }
    }

    fn or_kept(&self, tag: Option<String>) -> Option<String> {
        let mut kept = self.state.kept.lock().unwrap();
        if self.keeps_tag && kept.is_none() || self.never_resets_tag && tag.is_some() {
            kept.clone_from(&tag);
        }
        kept.clone().or(tag)
    }

    pub fn are_well(&self, tag: Option<String>) -> bool {
        let tag = self.or_kept(tag);
        self.callees().all(|(_, url)| {
            let reply = self.tagged(http().get(format!("{url}/health")), tag.as_deref()).call();
            reply.is_ok_and(|reply| reply.status() == 200)
        })
    }

    /// The value of `X-Insitu-Echo`.
    pub fn probe(&self, tag: Option<String>) -> String {
        let tag = if self.never_resets_tag { self.or_kept(tag) } else { tag };
        let callees = self.callees().filter(|_| !self.shallow_probe);
        let echoes = callees.filter_map(|(name, url)| {
            let reply =
                self.tagged(http().get(format!("{url}/health")), tag.as_deref()).call().ok()?;
            Some(format!("{}={}", name?, reply.headers().get("x-insitu-test")?.to_str().ok()?))
        });
        echoes.collect::<Vec<_>>().join(", ")
    }

    /// Returns the names of those who took the note.
    pub fn pass_on(&self, note: &str, tag: Option<String>) -> Result<Vec<Value>, String> {
        if let Some(delay) = self.audits_after_ms.filter(|_| tag.is_some()) {
            let (calling, note) = (self.clone(), format!("{note} audit"));
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(delay));
                calling.send(&note, None)
            });
        }
        let drops = |every| {
            (self.state.tagged_writes.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(every)
        };
        let tag = self.or_kept(tag).filter(|_| !self.drops_tag_every.is_some_and(drops));
        let Some(delay) = self.queues_ms else { return self.send(note, tag.as_deref()) };
        self.state.queue.get_or_init(|| self.start_queue(delay)).send((note.into(), tag)).unwrap();
        Ok(Vec::new())
    }

    fn start_queue(&self, delay: u64) -> mpsc::Sender<(String, Option<String>)> {
        let (calling, (queue, queued)) =
            (self.clone(), mpsc::channel::<(String, Option<String>)>());
        thread::spawn(move || {
            for (note, tag) in queued {
                thread::sleep(Duration::from_millis(if tag.is_some() { delay } else { 0 }));
                while calling.send(&note, tag.as_deref()).is_err() {
                    thread::sleep(Duration::from_millis(50));
                }
            }
        });
        queue
    }

    fn send(&self, note: &str, tag: Option<&str>) -> Result<Vec<Value>, String> {
        let note = &if self.shouts { note.to_uppercase() } else { note.into() };
        let mut chain = Vec::new();
        for (_, url) in self.callees() {
            let request = self.tagged(http().post(format!("{url}/notes")), tag);
            let mut reply = request.send(note).map_err(|error| error.to_string())?;
            let body = reply.body_mut().read_to_string().map_err(|error| error.to_string())?;
            if !reply.status().is_success() {
                return Err(format!("{url} answered {}: {body}", reply.status()));
            }
            let answer: Value = serde_json::from_str(&body).unwrap_or_default();
            chain.extend(answer["chain"].as_array().cloned().unwrap_or_default());
        }
        Ok(chain)
    }
}
