//! Follows a run to its verdict, through restarts of the coordinator and through Ctrl-C.

use std::time::{Duration, Instant};

use insitu_model::{Run, RunEvent};
use insitu_proto::{
    KEY_HEADER, Transport,
    v1::{Empty, RunName, Submission, control_client::ControlClient},
};
use tonic::{Code, Request, Status, metadata::MetadataValue};

use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::Interrupts,
    report::progress::Progress,
};

/// How long a coordinator may be away before the command gives up. The run itself goes on.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
pub const RETRY_EVERY: Duration = Duration::from_millis(250);

/// If the answer is lost, the run may have begun. Its key makes asking again harmless.
pub async fn start(
    connection: &mut Connection,
    submission: Submission,
) -> Result<RunName, Failure> {
    if connection.embedded.is_some() {
        return Ok(connection.control.start(submission).await?.into_inner());
    }
    let key: MetadataValue<_> = insitu_state::random_token()?.parse().map_err(Failure::error)?;
    // Fails fast if the address is not a coordinator, as retrying would not help.
    connection.link.access().who_am_i(Empty {}).await?;
    let mut in_doubt_since = None;
    loop {
        let mut request = Request::new(submission.clone());
        request.metadata_mut().insert(KEY_HEADER, key.clone());
        let status = match connection.control.start(request).await {
            Ok(name) => return Ok(name.into_inner()),
            Err(status) => status,
        };
        let was_cut = matches!(status.code(), Code::Aborted | Code::Unknown | Code::Cancelled);
        let is_away = was_cut || (status.code() == Code::Unavailable && in_doubt_since.is_some());
        if !is_away || in_doubt_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIMEOUT
        {
            return Err(status.into());
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}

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
        let is_final = matches!(
            status.code(),
            Code::NotFound
                | Code::Unauthenticated
                | Code::InvalidArgument
                | Code::FailedPrecondition
        );
        if away_since.is_none() && !is_final {
            progress.note(&format!("Lost the coordinator ({}). Waiting for it.", status.message()));
        }
        if is_final || away_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIMEOUT {
            return Err(Failure::error(format!(
                "cannot follow run {}: {}",
                name.id,
                status.message()
            )));
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}
