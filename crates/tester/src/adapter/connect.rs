//! The one place where a tester opens a connection: to its target, with no proxy between.

use std::{fmt::Display, sync::Arc};

use hyper::{body::Body, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use insitu_model::{Address, Template};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use crate::{context::Context, error::StepError, scope::Scope};

/// ENFILE and EMFILE: this node is out of descriptors, which says nothing of the target.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// `protocol` is what to ask for in a TLS handshake.
pub async fn connect(
    target: &Address,
    protocol: Option<&str>,
    context: &Context,
) -> Result<Stream, StepError> {
    let stream = dial(target).await?;
    if target.is_tls() {
        secure(stream, target, protocol, context).await
    } else {
        Ok(Either::Left(stream))
    }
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

pub async fn secure(
    stream: TcpStream,
    target: &Address,
    protocol: Option<&str>,
    context: &Context,
) -> Result<Stream, StepError> {
    let name = context.job.test.tls.server_name.clone().unwrap_or_else(|| target.host());
    handshake(stream, target, name, protocol, tls_settings(context).await?).await
}

/// For a protocol that would else go on without TLS.
pub async fn encrypt_unverified(stream: TcpStream, target: &Address) -> Result<Stream, StepError> {
    let builder = insitu_tls::client().map_err(|error| StepError::error(error.to_string()))?;
    let anyone = insitu_tls::verifier(|_, _, _, _| Ok(()));
    let settings = builder.dangerous().with_custom_certificate_verifier(anyone);
    handshake(stream, target, target.host(), None, settings.with_no_client_auth().into()).await
}

async fn handshake(
    stream: TcpStream,
    target: &Address,
    name: String,
    protocol: Option<&str>,
    settings: Arc<ClientConfig>,
) -> Result<Stream, StepError> {
    let name = ServerName::try_from(name).map_err(|error| unusable("server_name", error))?;
    let connector = TlsConnector::from(settings);
    let protocols = protocol.into_iter().map(Vec::from).collect();
    let secured = Box::pin(connector.with_alpn(protocols).connect(name, stream)).await;
    let secured = secured.map_err(|error| {
        StepError::broken(format_args!("no TLS with {}", target.authority()), &error)
    })?;
    Ok(Either::Right(Box::new(secured)))
}

/// The connection ends when the last sender is dropped.
pub async fn connect_http2<B>(
    target: &Address,
    context: &Context,
) -> Result<http2::SendRequest<B>, StepError>
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + Unpin
        + 'static,
{
    let stream = TokioIo::new(connect(target, Some("h2"), context).await?);
    let (sender, connection) = (http2::handshake(TokioExecutor::new(), stream).await)
        .map_err(|error| StepError::broken("no HTTP/2 connection", &error))?;
    tokio::spawn(connection);
    Ok(sender)
}

fn unusable(key: &str, cause: impl Display) -> StepError {
    StepError::error(format!("cannot use `tls.{key}`: {cause}"))
}

pub async fn tls_settings(context: &Context) -> Result<Arc<ClientConfig>, StepError> {
    context.tls.get_or_try_init(|| Box::pin(load_settings(context))).await.cloned()
}

async fn load_settings(context: &Context) -> Result<Arc<ClientConfig>, StepError> {
    let tls = &context.job.test.tls;
    let roots = match &tls.ca {
        None => insitu_tls::system_roots().await,
        Some(ca) => load("ca", ca, context, insitu_tls::roots).await?.into(),
    };
    let builder = insitu_tls::client().map_err(|error| StepError::error(error.to_string()))?;
    let builder = builder.with_root_certificates(roots);
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(builder.with_no_client_auth().into());
    };
    let key = load("key", key, context, insitu_tls::private_key).await?;
    let chain = load("cert", cert, context, insitu_tls::certificates).await?;
    builder.with_client_auth_cert(chain, key).map(Arc::new).map_err(|error| unusable("key", error))
}

/// Parses the setting `tls.{key}`, which is PEM text or the path of a PEM file.
async fn load<T>(
    key: &str,
    source: &Template,
    context: &Context,
    parse: fn(&[u8]) -> Result<T, insitu_tls::Error>,
) -> Result<T, StepError> {
    let text = Scope::new(context).text(source)?;
    if text.contains("-----BEGIN") {
        return parse(text.as_bytes()).map_err(|error| unusable(key, error));
    }
    let was_uploaded = context.job.test.files().contains(&std::path::Path::new(&*text));
    let file =
        if was_uploaded { context.file(&*text) } else { context.job.test.folder.join(&*text) };
    if key == "key" && !was_uploaded {
        insitu_model::Secrets::permit(&file.to_string_lossy())
            .map_err(|error| unusable(key, error))?;
    }
    let pem = tokio::fs::read(&file).await;
    let pem = pem.map_err(|error| unusable(key, format_args!("{}: {error}", file.display())))?;
    parse(&pem).map_err(|error| unusable(key, error))
}
