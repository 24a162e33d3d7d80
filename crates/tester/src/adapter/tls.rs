//! Turns `tls` settings into what rustls takes.

use std::{fmt::Display, path::Path, sync::Arc};

use insitu_model::{Secrets, Template, step::Tls};
use rustls::{ClientConfig, RootCertStore};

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
    let settings = Arc::new(Box::pin(load_settings(tls, roots, context)).await?);
    lock(&context.tls).push((key, settings.clone()));
    Ok(settings)
}

pub fn unverified() -> Result<Arc<ClientConfig>, StepError> {
    let builder = insitu_tls::client().map_err(|error| StepError::error(error.to_string()))?;
    let anyone = insitu_tls::verifier(|_, _, _, _| Ok(()));
    Ok(builder.dangerous().with_custom_certificate_verifier(anyone).with_no_client_auth().into())
}

async fn load_settings(
    tls: &Tls,
    roots: Roots,
    context: &Context,
) -> Result<ClientConfig, StepError> {
    let builder = insitu_tls::client().map_err(|error| StepError::error(error.to_string()))?;
    let builder = match &tls.ca {
        None => builder.with_root_certificates(insitu_tls::system_roots().await),
        Some(ca) => {
            let more = match roots {
                Roots::Named => RootCertStore::empty().into(),
                Roots::WithTheNodes => insitu_tls::system_roots().await,
            };
            let verifier = load("ca", ca, context, |pem| insitu_tls::trusting(pem, &more)).await?;
            builder.dangerous().with_custom_certificate_verifier(verifier)
        }
    };
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(builder.with_no_client_auth());
    };
    let key = load("key", key, context, insitu_tls::private_key).await?;
    let chain = load("cert", cert, context, insitu_tls::certificates).await?;
    builder.with_client_auth_cert(chain, key).map_err(|error| unusable("key", error))
}

/// Parses the setting `tls.{key}`, which is PEM text or the path of a PEM file.
async fn load<T>(
    key: &str,
    source: &Template,
    context: &Context,
    parse: impl FnOnce(&[u8]) -> Result<T, insitu_tls::Error>,
) -> Result<T, StepError> {
    let text = Scope::new(context).text(source)?;
    if text.contains("-----BEGIN") {
        return parse(text.as_bytes()).map_err(|error| unusable(key, error));
    }
    let was_uploaded = context.job.test.files().contains(&Path::new(&*text));
    let file =
        if was_uploaded { context.file(&*text) } else { context.job.test.folder.join(&*text) };
    if key == "key" && !was_uploaded {
        Secrets::permit(&file.to_string_lossy()).map_err(|error| unusable(key, error))?;
    }
    let pem = tokio::fs::read(&file).await;
    let pem = pem.map_err(|error| unusable(key, format_args!("{}: {error}", file.display())))?;
    parse(&pem).map_err(|error| unusable(key, error))
}
