//! Turns `tls` settings into what rustls takes.

use std::{fmt::Display, path::Path, sync::Arc};

use insitu_model::{Secrets, Template, step::Tls};
use insitu_tls::Client;
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};

use crate::{context::Context, error::StepError, lock, scope::Scope};

/// Which authorities count if `tls.ca` is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Roots {
    Named,
    WithTheNodes,
}

pub fn unusable(key: &str, cause: impl Display) -> StepError {
    StepError::error(format!("cannot use `tls.{key}`: {cause}"))
}

pub async fn settings(
    tls: &Tls,
    roots: Roots,
    context: &Context,
) -> Result<Arc<ClientConfig>, StepError> {
    let key = (tls.clone(), roots);
    if let Some((_, known)) = lock(&context.tls).iter().find(|(own, _)| *own == key) {
        return Ok(known.clone());
    }
    let settings = Arc::new(Box::pin(load_settings(tls, roots, Origin::Test(context))).await?);
    lock(&context.tls).push((key, settings.clone()));
    Ok(settings)
}

/// For a proxy that connects on behalf of a test.
pub async fn client(tls: &Tls, context: &Context) -> Result<Client, StepError> {
    with_name(tls, settings(tls, Roots::Named, context).await?)
}

/// For a request that no tester sends. Paths in `tls` must be absolute.
pub async fn node_client(tls: &Tls) -> Result<Client, StepError> {
    let secrets = Secrets::default();
    let settings = load_settings(tls, Roots::Named, Origin::Node(&secrets)).await;
    let settings = settings.map_err(|error| StepError::error(secrets.mask(&error.reason)))?;
    with_name(tls, settings.into())
}

fn with_name(tls: &Tls, settings: Arc<ClientConfig>) -> Result<Client, StepError> {
    let name = tls.server_name.clone().map(ServerName::try_from).transpose();
    Ok(Client { settings, server_name: name.map_err(|error| unusable("server_name", error))? })
}

pub fn unverified() -> Result<Arc<ClientConfig>, StepError> {
    insitu_tls::unverified_client().map(Arc::new).map_err(|it| StepError::error(it.to_string()))
}

async fn load_settings(
    tls: &Tls,
    roots: Roots,
    origin: Origin<'_>,
) -> Result<ClientConfig, StepError> {
    let builder = insitu_tls::client().map_err(|error| StepError::error(error.to_string()))?;
    let builder = match &tls.ca {
        None => builder.with_root_certificates(insitu_tls::system_roots().await),
        Some(ca) => {
            let more = match roots {
                Roots::Named => RootCertStore::empty().into(),
                Roots::WithTheNodes => insitu_tls::system_roots().await,
            };
            let verifier = load("ca", ca, origin, |pem| insitu_tls::trusting(pem, &more)).await?;
            builder.dangerous().with_custom_certificate_verifier(verifier)
        }
    };
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(builder.with_no_client_auth());
    };
    let key = load("key", key, origin, insitu_tls::private_key).await?;
    let chain = load("cert", cert, origin, insitu_tls::certificates).await?;
    builder.with_client_auth_cert(chain, key).map_err(|error| unusable("key", error))
}

/// Where the secrets and files of `tls` settings come from.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Test(&'a Context),
    /// The agent's environment, and paths as they are.
    Node(&'a Secrets),
}

/// Parses the setting `tls.{key}`, which is PEM text or the path of a PEM file.
async fn load<T>(
    key: &str,
    source: &Template,
    origin: Origin<'_>,
    parse: impl FnOnce(&[u8]) -> Result<T, insitu_tls::Error>,
) -> Result<T, StepError> {
    let text = match origin {
        Origin::Test(context) => Scope::new(context).text(source)?.into_owned(),
        Origin::Node(secrets) => source.render(|name| {
            let secret = name.strip_prefix("secret.");
            let secret =
                secret.ok_or_else(|| unusable(key, format_args!("`{name}` has no value")))?;
            let value = secrets.get(secret, &|variable| std::env::var(variable).ok());
            value.map_err(|error| unusable(key, error))
        })?,
    };
    if text.contains("-----BEGIN") {
        return parse(text.as_bytes()).map_err(|error| unusable(key, error));
    }
    let path = Path::new(&text);
    let (file, was_uploaded) = match origin {
        Origin::Test(context) if context.job.test.files().contains(&path) => {
            (context.file(path), true)
        }
        Origin::Test(context) => (context.job.test.folder.join(path), false),
        Origin::Node(_) => (path.into(), false),
    };
    if key == "key" && !was_uploaded {
        Secrets::permit(&file.to_string_lossy()).map_err(|error| unusable(key, error))?;
    }
    let pem = tokio::fs::read(&file).await;
    let pem = pem.map_err(|error| unusable(key, format_args!("{}: {error}", file.display())))?;
    parse(&pem).map_err(|error| unusable(key, error))
}
