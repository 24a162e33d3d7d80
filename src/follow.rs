//! Follows a run to its verdict, through restarts of the coordinator and through Ctrl-C.

use std::time::{Duration, Instant};

use insitu_model::{Run, RunEvent};
use insitu_proto::{
    Transport,
    v1::{RunName, control_client::ControlClient},
};
use tonic::{Code, Status};

use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::Interrupts,
    report::progress::Progress,
};

/// How long a coordinator may be away before the command gives up. The run itself goes on.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const RETRY_EVERY: Duration = Duration::from_millis(250);

/// The first interrupt stops the run, and the second stops waiting for it.
pub async fn follow(
    connection: &mut Connection,
    name: RunName,
    interrupts: &mut Interrupts,
) -> Result<Run, Failure> {
    let progress = Progress::new();
    let mut stopper = connection.control.clone();
    let interrupted = async {
        interrupts.next().await;
        progress
            .note("Stopping, and undoing all isolation. Interrupt again to leave without waiting.");
        let stopping = async {
            while stopper.stop(name.clone()).await.is_err() {
                tokio::time::sleep(RETRY_EVERY).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = stopping => {}
            () = interrupts.next() => {}
        }
    };
    tokio::select! {
        run = until_ended(&mut connection.control, &name, &progress) => run,
        () = interrupted => Err(Failure {
            exit: Exit::Inconclusive,
            message: format!("left before run {0} had ended; see `insitu runs {0}`", name.id),
        }),
    }
}

pub async fn until_ended(
    control: &mut ControlClient<Transport>,
    name: &RunName,
    progress: &Progress,
) -> Result<Run, Failure> {
    let mut run = Run::default();
    let mut away_since = None;
    loop {
        let followed: Result<(), Status> = async {
            let mut events = control.follow(name.clone()).await?.into_inner();
            while let Some(event) = events.message().await? {
                let event: RunEvent = event.read()?;
                away_since = None;
                run.apply(&event);
                progress.show(&run, &event);
            }
            Ok(())
        }
        .await;
        if run.verdict.is_some() {
            return Ok(run);
        }
        let status = followed.err().unwrap_or_else(|| Status::unavailable("it closed the stream"));
        if away_since.is_none() {
            progress.note(&format!("Lost the coordinator ({}). Waiting for it.", status.message()));
        }
        let is_final =
            matches!(status.code(), Code::NotFound | Code::Unauthenticated | Code::InvalidArgument);
        if is_final || away_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(Failure::error(format!(
                "cannot follow run {}: {}",
                name.id,
                status.message()
            )));
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}
