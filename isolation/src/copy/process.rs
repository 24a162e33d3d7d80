//! A copy that is a process on the node: a command or a twin.

use std::{net::SocketAddr, time::Duration};

use async_trait::async_trait;
use insitu_process::{Child, Ending, Output};
use tokio::time::timeout;

use super::{CopyOrder, CopyReport, Driver, Launch, ports::NamedPorts, ready};
use crate::{Error, seal::Seal, setup::Setup, upstream::Upstream};

/// A seal passes on how its program ended a moment after it did.
const EXIT_REPORT_DELAY: Duration = Duration::from_secs(2);

/// By these a copy's last lines are taken to explain a failure.
const TROUBLE: [&str; 4] = ["error", "exception", "fatal", "panic"];

pub(super) struct ProcessCopy {
    pub child: Child,
    pub seal: Seal,
    /// Inside the seal.
    pub socket: SocketAddr,
    /// Absent for a worker.
    pub upstream: Option<Upstream>,
    pub ports: NamedPorts,
}

impl ProcessCopy {
    /// Waits until a twin serves.
    pub async fn twin(
        mut child: Child,
        seal: Seal,
        socket: SocketAddr,
        upstream: Option<Upstream>,
        launch: Launch<'_>,
    ) -> Result<Self, Error> {
        let serving = async {
            if let Some(upstream) = &upstream {
                let connect = |socket| seal.connect(socket);
                ready::listening(&[socket], connect, launch.deadline).await?;
                ready::serving(launch, socket, upstream).await?;
            }
            ready::consuming(launch).await
        };
        let event = tokio::select! {
            () = child.gone() => child.ending().map_or("was lost".into(), |ending| ending.to_string()),
            serving = serving => match serving {
                Ok(()) => return Ok(Self { child, seal, socket, upstream, ports: NamedPorts::new() }),
                Err(late) => late.to_string(),
            },
        };
        child.kill().await;
        Err(launch.order.cannot_start(describe(
            launch.order,
            format!("it {event}"),
            &child.output(),
        )))
    }
}

#[async_trait]
impl Driver for ProcessCopy {
    fn socket(&self) -> SocketAddr {
        self.socket
    }

    fn upstream(&self) -> Option<Upstream> {
        self.upstream.clone()
    }

    fn surroundings(&self) -> Option<(&Seal, &NamedPorts)> {
        Some((&self.seal, &self.ports))
    }

    async fn ended(&self) {
        self.child.gone().await;
    }

    async fn stop(mut self: Box<Self>, order: &CopyOrder) -> CopyReport {
        let report = stop_child(&mut self.child, order).await;
        let Output { stdout, stderr, .. } = self.child.output();
        let tails = [stdout, stderr].map(|stream| order.with_output("", &[&stream]));
        let tells_of_trouble =
            |tail: &String| TROUBLE.iter().any(|word| tail.to_lowercase().contains(word));
        let complaints: String = tails.into_iter().filter(tells_of_trouble).collect();
        CopyReport { complaints: (!complaints.is_empty()).then_some(complaints), ..report }
    }
}

/// Kills a copy's program, and reports if it had ended before.
pub(super) async fn stop_child(child: &mut Child, order: &CopyOrder) -> CopyReport {
    let was_running = child.is_running();
    if !was_running {
        let _ = timeout(EXIT_REPORT_DELAY, child.gone()).await;
    }
    child.kill().await;
    let event = match child.ending() {
        Some(Ending::Signal(9)) | None if was_running => return CopyReport::default(),
        Some(Ending::Signal(9)) | None => "was killed or paused".into(),
        Some(ending) => ending.to_string(),
    };
    CopyReport::failed(describe(order, format!("{event} during the test"), &child.output()))
}

pub(super) fn describe(order: &CopyOrder, event: String, output: &Output) -> String {
    order.with_output(event, &[&output.stdout, &output.stderr])
}

/// Undoing the trial waits for the program to be gone, also if it is only just starting.
pub(super) async fn spawn_tracked(
    setup: &Setup,
    starting: impl Future<Output = Result<Child, insitu_process::Error>> + Send + 'static,
) -> Result<Child, insitu_process::Error> {
    let cleanup = setup.cleanup_tasks.clone();
    let started = setup
        .cleanup_tasks
        .spawn(async move { starting.await.inspect(|child| drop(cleanup.spawn(child.gone()))) });
    started.await.map_err(|_| insitu_process::Error::Lost)?
}
