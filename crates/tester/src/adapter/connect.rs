//! The one place where a tester opens a connection, with no proxy between.

use hyper::{body::Body, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use insitu_model::{Address, step::Tls};
use rustls::{ClientConfig, pki_types::ServerName};
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::{
    Call,
    tls::{self, Roots, unusable},
};
use crate::error::StepError;

/// ENFILE and EMFILE: this node is out of descriptors, which says nothing of the target.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// To the step's target. `protocol` is what to ask for in a TLS handshake.
pub async fn connect(protocol: Option<&str>, call: &Call<'_>) -> Result<Stream, StepError> {
    let target = call.target()?;
    let stream = dial(target).await?;
    if target.is_tls() { secure(stream, protocol, call).await } else { Ok(Either::Left(stream)) }
}

/// The connection ends when the last sender is dropped.
pub async fn connect_http2<B>(call: &Call<'_>) -> Result<http2::SendRequest<B>, StepError>
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + Unpin
        + 'static,
{
    let stream = TokioIo::new(connect(Some("h2"), call).await?);
    let (sender, connection) = (http2::handshake(TokioExecutor::new(), stream).await)
        .map_err(|error| StepError::broken("no HTTP/2 connection", &error))?;
    tokio::spawn(connection);
    Ok(sender)
}

/// A token server may be public although the component has a private authority, or the reverse.
pub async fn connect_to_token_server(
    server: &Address,
    call: &Call<'_>,
) -> Result<Stream, StepError> {
    let stream = dial(server).await?;
    if !server.is_tls() {
        return Ok(Either::Left(stream));
    }
    let settings = tls::settings(&call.tls(), Roots::WithTheNodes, call.scope.context).await?;
    Ok(Either::Right(handshake(stream, server, server.host(), None, settings).await?))
}

pub async fn dial(target: &Address) -> Result<TcpStream, StepError> {
    let stream = TcpStream::connect((target.host(), target.port())).await.map_err(|error| {
        let reason = format!("cannot connect to {}: {error}", target.authority());
        let is_own = error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code));
        if is_own { StepError::error(reason) } else { StepError::fail(reason) }
    })?;
    let _ = stream.set_nodelay(true);
    Ok(stream)
}

/// Starts TLS on a connection to the step's target.
pub async fn secure(
    stream: TcpStream,
    protocol: Option<&str>,
    call: &Call<'_>,
) -> Result<Stream, StepError> {
    let (target, tls) = (call.target()?, call.tls());
    let settings = tls::settings(&tls, Roots::Named, call.scope.context).await?;
    let Tls { server_name, .. } = tls;
    let name = server_name.unwrap_or_else(|| target.host());
    Ok(noted(handshake(stream, target, name, protocol, settings).await?, call))
}

/// For a protocol that would else go on without TLS.
pub async fn encrypt_unverified(stream: TcpStream, call: &Call<'_>) -> Result<Stream, StepError> {
    let target = call.target()?;
    Ok(noted(handshake(stream, target, target.host(), None, tls::unverified()?).await?, call))
}

/// Keeps the server's certificate for `certificate_days`.
fn noted(stream: Box<TlsStream<TcpStream>>, call: &Call<'_>) -> Stream {
    if let Some([own, ..]) = stream.get_ref().1.peer_certificates() {
        call.scope.context.note_certificate(call.component(), own.clone());
    }
    Either::Right(stream)
}

async fn handshake(
    stream: TcpStream,
    target: &Address,
    name: String,
    protocol: Option<&str>,
    settings: Arc<ClientConfig>,
) -> Result<Box<TlsStream<TcpStream>>, StepError> {
    let name = ServerName::try_from(name).map_err(|error| unusable("server_name", error))?;
    let protocols = protocol.into_iter().map(Vec::from).collect();
    let connector = TlsConnector::from(settings);
    let secured = Box::pin(connector.with_alpn(protocols).connect(name, stream)).await;
    secured.map(Box::new).map_err(|error| {
        StepError::broken(format_args!("no TLS with {}", target.authority()), &error)
    })
}
