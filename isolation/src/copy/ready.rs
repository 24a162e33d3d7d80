//! Waits for a copy to serve.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, header::HOST};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Deadline, Launch, TimedOut};
use crate::upstream::Upstream;

const MAX_PAUSE: Duration = Duration::from_millis(50);
/// A server that is still starting may accept a request and never answer it.
const ONE_REQUEST: Duration = Duration::from_secs(5);

/// Notices a change within a tenth of the time waited so far.
pub(super) async fn pause(began: Instant) {
    sleep(MAX_PAUSE.min(began.elapsed() / 10)).await;
}

/// The first of `sockets` to accept a connection. Nothing is sent: it may not be the copy's.
pub(super) async fn listening<F: Future<Output = std::io::Result<TcpStream>>>(
    sockets: &[SocketAddr],
    connect: impl Fn(SocketAddr) -> F,
    deadline: Deadline,
) -> Result<SocketAddr, TimedOut> {
    let began = Instant::now();
    let poll = async {
        loop {
            for &socket in sockets {
                let stream = connect(socket).await;
                // A connection to a free local port can end up connected to itself.
                if stream.and_then(|stream| stream.local_addr()).is_ok_and(|own| own != socket) {
                    return socket;
                }
            }
            pause(began).await;
        }
    };
    let port = sockets.first().map_or(0, SocketAddr::port);
    deadline.meet(&format!("listening on port {port}"), poll).await
}

/// Waits for a 2xx from the component's `ready` path, if it has one.
pub(super) async fn serving(
    Launch { order, deadline, .. }: Launch<'_>,
    socket: SocketAddr,
    copy: &Upstream,
) -> Result<(), TimedOut> {
    let Some(ready) = &order.ready else { return Ok(()) };
    let path = format!("{}{ready}", order.address_at(socket).base_path());
    let host = order.host_name().map_or(socket.to_string(), |name| name.to_string());
    let (began, mut last) = (Instant::now(), "nothing".to_owned());
    let poll = async {
        loop {
            match timeout(ONE_REQUEST, get(copy, &host, &path)).await {
                Ok(Ok(status)) if status.is_success() => return,
                Ok(Ok(status)) => last = status.to_string(),
                Ok(Err(error)) => last = error.to_string(),
                Err(_) => {}
            }
            pause(began).await;
        }
    };
    let outcome = deadline.meet("ready", poll).await;
    outcome.map_err(|late| TimedOut { detail: format!("; GET {path} gave {last}"), ..late })
}

/// Waits until a worker has asked each of its queues for messages.
pub(super) async fn consuming(launch: Launch<'_>) -> Result<(), TimedOut> {
    for (queue, deliveries) in launch.deliveries {
        launch
            .deadline
            .meet(&format!("waiting for messages from `{queue}`"), deliveries.awaited())
            .await?;
    }
    Ok(())
}

async fn get(
    copy: &Upstream,
    host: &str,
    path: &str,
) -> Result<StatusCode, Box<dyn std::error::Error + Send + Sync>> {
    let request = Request::get(path).header(HOST, host).body(Empty::<Bytes>::new())?;
    let stream = TokioIo::new(copy.connect().await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.status())
}
