//! Runs a test's programs: at low priority, within its memory, and without the agent's secrets.

use std::{path::PathBuf, sync::atomic::Ordering::Relaxed};

use insitu_process::{Child, Ending, Output, Spec};
use tokio::time::sleep_until;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    adapter::Call,
    error::{ErrorKind, StepError},
};

/// The variables that programs inherit. Others may hold credentials, and a proxy setting would
/// bypass the tagging proxy.
const INHERITED: [&str; 24] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LD_LIBRARY_PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "XDG_CACHE_HOME",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "JAVA_HOME",
    "NODE_PATH",
    "GOPATH",
    "GOROOT",
    "CARGO_HOME",
    "RUSTUP_HOME",
];
/// SIGHUP, SIGINT, SIGKILL and SIGTERM come from outside; other signals are the program's own crash.
const ENDED_FROM_OUTSIDE: [i32; 4] = [1, 2, 9, 15];

#[derive(Default)]
pub struct Programs(TaskTracker);

impl Programs {
    /// Gives the exit code, in which a crash is 128 and its signal, as in a shell.
    pub async fn run(
        &self,
        command: Vec<String>,
        own_env: Vec<(String, String)>,
        scratch: Option<PathBuf>,
        report: Option<PathBuf>,
        call: &Call<'_>,
    ) -> Result<(i32, Output), StepError> {
        let context = call.scope.context;
        let inherited =
            INHERITED.iter().filter_map(|&name| Some((name.into(), context.host.variable(name)?)));
        let program = command.first().cloned().unwrap_or_default();
        let spec = Spec {
            folder: context.folder().map(Into::into),
            env: inherited.chain([("NO_COLOR".into(), "1".into())]).chain(own_env).collect(),
            low_priority: true,
            memory_limit: context.job.memory_limit,
            meter: Some(context.job.meter.clone()),
            ..Spec::new(command)
        };
        // Set before the spawn, as the step may be dropped while the program starts.
        let wrote_before = context.wrote.load(Relaxed);
        call.sending();

        // A separate task waits for the tree to end, also if this step is dropped.
        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let starting = if context.is_unsealed.load(Relaxed) {
            Box::pin(Child::spawn(spec))
        } else {
            context.host.start_program(spec, scratch, report)
        };
        let watched = self.0.spawn(watch(starting, call.deadline, abandoned)).await;
        let (ending, output) =
            watched.map_err(|error| StepError::error(error.to_string()))?.map_err(|error| {
                context.wrote.store(wrote_before, Relaxed);
                StepError::error(error.to_string())
            })?;
        let error = match ending {
            Some(Ending::Code(code)) => return Ok((code, output)),
            Some(Ending::Signal(signal)) if !ENDED_FROM_OUTSIDE.contains(&signal) => {
                return Ok((128 + signal, output));
            }
            Some(ending @ Ending::OverMemory { .. }) => {
                StepError::error(format!("`{program}` {ending}; raise the test's `needs`"))
            }
            Some(ending) => StepError::error(format!("`{program}` {ending}")),
            None => {
                let waited = crate::reply::show_time(call.time_allowed());
                StepError::fail(format!("`{program}` did not end within {waited}"))
                    .of_kind(ErrorKind::Unanswered)
            }
        };
        Err(error.after(transcript(&output)))
    }

    pub async fn all_gone(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

async fn watch(
    starting: impl Future<Output = Result<Child, insitu_process::Error>>,
    deadline: tokio::time::Instant,
    abandoned: CancellationToken,
) -> Result<(Option<Ending>, Output), insitu_process::Error> {
    let mut child = starting.await?;
    tokio::select! {
        biased;
        Ok(exit) = child.wait() => return Ok((Some(exit.ending), exit.output)),
        () = sleep_until(deadline) => {}
        () = abandoned.cancelled() => {}
    }
    child.kill().await;
    Ok((None, child.output()))
}

pub fn transcript(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into()
}
