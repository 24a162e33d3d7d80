//! What every long-lived command sets up: a runtime, logs and signals.

use std::{
    io::IsTerminal,
    net::{SocketAddr, ToSocketAddrs},
    sync::OnceLock,
    time::Duration,
};

use insitu_model::{Invalid, invalid};
use tokio::{
    runtime::Builder,
    signal::unix::{Signal, SignalKind, signal},
};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::exit::{Exit, Failure};

pub type Finished = Result<Exit, Failure>;

/// For commands that mostly wait, one thread starts soonest and costs least.
pub fn on_one_thread(work: impl Future<Output = Finished>) -> Finished {
    // A gate can fork at shutdown only once its helper threads have ended.
    let runtime = Builder::new_current_thread()
        .thread_keep_alive(Duration::from_millis(50))
        .enable_all()
        .build()
        .map_err(Failure::error)?;
    let finished = runtime.block_on(work);
    runtime.shutdown_background();
    finished
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

static LOG_FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn choose_log_format(format: LogFormat) {
    let _ = LOG_FORMAT.set(format);
}

/// Logs go to standard error. `INSITU_LOG` names another level.
pub fn start_logs(default: LevelFilter) {
    let level =
        std::env::var("INSITU_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(default);
    let colour = std::io::stderr().is_terminal() && console::colors_enabled_stderr();
    let logs =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(colour).with_target(false);
    // Without this, a closed standard error would end the process at its next log line.
    let logs = logs.log_internal_errors(false).with_max_level(level);
    // The watcher would repeat each refusal at every retry. insitu logs it once.
    let filter = Targets::new().with_default(level).with_target("kube_runtime", LevelFilter::ERROR);
    let _ = match LOG_FORMAT.get() {
        Some(LogFormat::Json) => {
            let logs =
                logs.json().flatten_event(true).with_current_span(false).with_span_list(false);
            logs.finish().with(filter).try_init()
        }
        _ => logs.finish().with(filter).try_init(),
    };
}

/// SIGINT and SIGTERM. They are caught from the moment this is made.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn catch() -> Result<Self, Failure> {
        let catch = |kind| signal(kind).map_err(Failure::error);
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Takes a host name, such as `localhost:8080`, as well as an IP address.
pub fn listen_address(text: &str) -> Result<SocketAddr, Invalid> {
    let first = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.ok_or_else(|| {
        invalid!("this is not a host and a port", "write one like 127.0.0.1:8080 or [::1]:8080")
    })
}
