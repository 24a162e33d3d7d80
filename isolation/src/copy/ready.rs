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

use super::{CopyOrder, Deadline, TimedOut};

const MAX_PAUSE: Duration = Duration::from_millis(50);
/// A server that is still starting may accept a request and never answer it.
const ONE_REQUEST: Duration = Duration::from_secs(5);

/// Notices a change within a tenth of the time waited so far.
pub(super) async fn pause(began: Instant) {
    sleep(MAX_PAUSE.min(began.elapsed() / 10)).await;
}

/// The first of `sockets` to accept a connection. Nothing is sent: it may not be the copy's.
pub(super) async fn listening(
    sockets: &[SocketAddr],
    deadline: Deadline,
) -> Result<SocketAddr, TimedOut> {
    let began = Instant::now();
    let poll = async {
        loop {
            for &socket in sockets {
                let stream = TcpStream::connect(socket).await;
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
    order: &CopyOrder,
    socket: SocketAddr,
    deadline: Deadline,
) -> Result<(), TimedOut> {
    let Some(ready) = &order.ready else { return Ok(()) };
    let path = format!("{}{ready}", order.address_at(socket).base_path());
    let (began, mut last) = (Instant::now(), "nothing".to_owned());
    let poll = async {
        loop {
            match timeout(ONE_REQUEST, get(socket, &path)).await {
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

async fn get(
    socket: SocketAddr,
    path: &str,
) -> Result<StatusCode, Box<dyn std::error::Error + Send + Sync>> {
    let request = Request::get(path).header(HOST, socket.to_string()).body(Empty::<Bytes>::new())?;
    let stream = TokioIo::new(TcpStream::connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.status())
}
