//! Runs one test's steps and yields its verdict.
//!
//! `runner` decides which step comes next, an `adapter` turns a step's action into traffic and the
//! answer into a `Reply`, and `check` compares that reply with what the step expects.

mod adapter;
mod check;
mod context;
mod error;
mod inbox;
mod parts;
mod passive;
mod probe;
mod reply;
mod runner;
mod scope;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use adapter::node_client;
pub use error::StepError;
pub use futures_util::future::BoxFuture;
use insitu_model::{Address, Outcome, Test, step::Tls};
use insitu_process::{Child, Meter, Spec};
pub use passive::{Inspected, Inspector, Message};
pub use probe::probe;
use tokio_util::sync::CancellationToken;

/// One test component to run.
pub struct Job {
    pub test: Arc<Test>,
    /// `None` for the main test component, or one of [`Test::parts`].
    pub part: Option<String>,
    pub token: String,
    /// Where this test's traffic for each of [`Test::entries`] goes: live, gate or copy.
    pub targets: HashMap<String, Address>,
    /// The components whose target is a copy.
    pub copies: HashSet<String>,
    /// Where its `residue` steps look. One whose component has an address and is not here is left out.
    pub live_targets: HashMap<String, Address>,
    /// How long `cleanup` and `residue` wait for what the system writes after it has answered.
    pub late_writes: Duration,
    /// The scratch folder that holds [`Test::files`], if there are any.
    pub folder: Option<PathBuf>,
    pub memory_limit: Option<u64>,
    pub meter: Meter,
    /// Where work that outlasts one test may be kept.
    pub cache: PathBuf,
    /// [`Outcome::measures`] of the last version that passed.
    pub baseline: BTreeMap<String, f64>,
}

impl Job {
    /// The settings for a component, as [`node_client`] takes them.
    pub fn tls_at(&self, component: &str) -> Tls {
        let (tls, own) = (self.test.tls_at(component), &self.test.folder);
        // A key never travels.
        Tls { key: tls.in_folder(own).key, ..tls.in_folder(self.folder.as_ref().unwrap_or(own)) }
    }
}

pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// What a tester needs of the agent that runs it.
pub trait Host: Send + Sync {
    /// Opens a local proxy that tags whatever passes, and that lasts until the test ends. One that
    /// `seeks_residue` leaves the tag out. Without `tls` it trusts the node's authorities.
    fn tagging_proxy(
        &self,
        target: &Address,
        seeks_residue: bool,
        tls: Option<insitu_tls::Client>,
    ) -> BoxFuture<'_, Result<Address, HostError>>;

    /// Called before a write that does not name the token. What it returns is awaited after that
    /// write, and before the next.
    fn watch_write(&self) -> BoxFuture<'_, Option<BoxFuture<'_, ()>>> {
        Box::pin(std::future::ready(None))
    }

    /// Starts a program of the test's own steps, which may write in `scratch` and make `report`.
    fn start_program(
        &self,
        spec: Spec,
        _scratch: Option<PathBuf>,
        _report: Option<PathBuf>,
    ) -> BoxFuture<'static, Result<Child, insitu_process::Error>> {
        Box::pin(Child::spawn(spec))
    }

    /// Makes the report of a program that has ended readable at its path.
    fn fetch_report(&self, _report: PathBuf) -> BoxFuture<'_, std::io::Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// The outcome is to have each step's reply. A step that goes wrong then does not end the test.
    fn keeps_replies(&self) -> bool {
        false
    }

    /// Values to mask, besides the test's own secrets.
    fn hidden_values(&self) -> Vec<String> {
        Vec::new()
    }

    /// `step` counts from 0. The description holds no secret.
    fn step_started(&self, step: usize, describe: &dyn Fn() -> String);

    /// Passes a message to all other parts of this test, in order.
    fn send(&self, message: Vec<u8>);

    /// Waits for the next message of another part. Cancel safe.
    fn receive(&self) -> BoxFuture<'_, Vec<u8>>;

    /// The variable `name` of the agent's environment, from which secrets come.
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

/// Each stage of the test has a time limit, so this returns, and does so promptly after `stop`. By then
/// every process that the test started is gone.
// An `async fn` would be compiled in the agent's crate, which is optimised for size.
pub fn run(job: Job, host: Arc<dyn Host>, stop: CancellationToken) -> BoxFuture<'static, Outcome> {
    Box::pin(async { runner::run(context::Context::new(job, host), stop).await })
}

/// What this node can run, to be matched against [`Test::requires`]. Built-in steps need nothing.
pub fn abilities() -> Vec<String> {
    Vec::from_iter(adapter::ttcn3::is_installed().then(|| insitu_model::step::Ttcn3::NAME.into()))
}

/// Compiles ahead of [`run`], so that compile time counts against neither a hold nor the test's
/// timeout. The test's files are in `folder`.
pub async fn compile(
    test: &Test,
    folder: &Path,
    cache: &Path,
    memory_limit: Option<u64>,
) -> Result<(), StepError> {
    let mut suites = Vec::new();
    test.walk(|step| suites.extend(step.ttcn3.as_deref()));
    for suite in suites {
        let compiled =
            adapter::ttcn3::Toolchain { cache, memory_limit }.compile(suite, folder).await;
        compiled?;
    }
    Ok(())
}

/// Ignores poisoning: a panic elsewhere leaves these plain collections usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
