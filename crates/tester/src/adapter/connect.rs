//! The one place where a tester opens a connection: to its target, with no proxy between.

use std::{fmt::Display, sync::Arc};

use hyper::{body::Body, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use insitu_model::{Address, Template};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{net::TcpStream, sync::OnceCell};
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
    let stream = TcpStream::connect((target.host(), target.port())).await.map_err(|error| {
        let reason = format!("cannot connect to {}: {error}", target.authority());
        let is_own = error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code));
        if is_own { StepError::error(reason) } else { StepError::fail(reason) }
    })?;
    let _ = stream.set_nodelay(true);
    if !target.is_tls() {
        return Ok(Either::Left(stream));
    }
    let name = context.job.test.tls.server_name.clone().unwrap_or_else(|| target.host());
    let name = ServerName::try_from(name).map_err(|error| unusable("server_name", error))?;
    let connector = TlsConnector::from(tls_settings(context).await?);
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
        None => system_roots().await,
        Some(ca) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates("ca", ca, context)? {
                roots.add(certificate).map_err(|error| unusable("ca", error))?;
            }
            roots.into()
        }
    };
    #[allow(deprecated, reason = "the other provider needs more than a C compiler to build")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| StepError::error(error.to_string()))?
        .with_root_certificates(roots);
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(builder.with_no_client_auth().into());
    };
    // The parser's own message may quote the key.
    let key = PrivateKeyDer::from_pem_slice(&pem("key", key, context)?)
        .map_err(|_| unusable("key", "it holds no private key in PEM"))?;
    let settings = builder.with_client_auth_cert(certificates("cert", cert, context)?, key);
    settings.map(Arc::new).map_err(|error| unusable("key", error))
}

/// Read once in a process, and only if TLS is used: it takes longer than a whole plain test.
async fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let load = async || {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.map(|found| found.certs).unwrap_or_default());
        Arc::new(roots)
    };
    ROOTS.get_or_init(load).await.clone()
}

fn certificates(
    key: &str,
    source: &Template,
    context: &Context,
) -> Result<Vec<CertificateDer<'static>>, StepError> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&pem(key, source, context)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(key, "it holds no certificate in PEM"))
}

fn pem(key: &str, source: &Template, context: &Context) -> Result<Vec<u8>, StepError> {
    let text = Scope::new(context).text(source)?;
    if text.contains("-----BEGIN") {
        return Ok(text.as_bytes().into());
    }
    let was_uploaded = context.job.test.files().contains(&std::path::Path::new(&*text));
    let file =
        if was_uploaded { context.file(&*text) } else { context.job.test.folder.join(&*text) };
    if key == "key" && !was_uploaded {
        insitu_model::Secrets::permit(&file.to_string_lossy())
            .map_err(|error| unusable(key, error))?;
    }
    std::fs::read(&file).map_err(|error| unusable(key, format_args!("{}: {error}", file.display())))
}
