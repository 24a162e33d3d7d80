//! A client's way to a coordinator: over the network, or within one process.

use std::time::Duration;

use futures_util::TryFutureExt;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use insitu_model::Address;
use tonic::{
    body::Body,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use crate::v1::{
    agents_client::AgentsClient, control_client::ControlClient, operations_client::OperationsClient,
};

pub const LARGEST_MESSAGE: usize = 256 << 20;
/// A coordinator's own authority signs for that coordinator alone, under this name, so the
/// certificate is good at whatever address it is reached.
pub const CERTIFICATE_NAME: &str = "insitu-coordinator";

pub type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, tonic::Status>;

#[derive(Clone)]
pub struct Credentials {
    pub token: String,
    /// The coordinator's certificate authority, in PEM.
    pub authority: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(
        "{0} is not encrypted and not on this machine, so the token would travel in clear; use https://"
    )]
    Unencrypted(Address),
    #[error(
        "{0} needs the coordinator's certificate authority; set INSITU_CA to a copy of its ca.pem"
    )]
    NoAuthority(Address),
    #[error("the token holds characters that no token has; copy it again")]
    Token,
    #[error("the coordinator's address or certificate authority is unusable: {0}")]
    Endpoint(#[from] tonic::transport::Error),
}

impl LinkError {
    pub fn check_encrypted(address: &Address) -> Result<(), Self> {
        if address.is_tls() || address.is_loopback() {
            Ok(())
        } else {
            Err(Self::Unencrypted(address.clone()))
        }
    }
}

#[derive(Clone)]
pub struct Link(Transport);

impl Link {
    /// Connects at the first call, and again after the connection is lost.
    pub fn remote(address: &Address, credentials: &Credentials) -> Result<Self, LinkError> {
        LinkError::check_encrypted(address)?;
        let mut endpoint = Endpoint::from(address.uri().clone())
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(3))
            .keep_alive_timeout(Duration::from_secs(5));
        if address.is_tls() {
            let authority = credentials
                .authority
                .as_ref()
                .ok_or_else(|| LinkError::NoAuthority(address.clone()))?;
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            endpoint = endpoint.tls_config(tls.domain_name(CERTIFICATE_NAME))?;
        }
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", credentials.token))
            .map_err(|_| LinkError::Token)?;
        bearer.set_sensitive(true);
        Ok(Self::over(endpoint.connect_lazy().map_request(move |mut request: Request<Body>| {
            request.headers_mut().insert(AUTHORIZATION, bearer.clone());
            request
        })))
    }

    /// Calls a gRPC service directly.
    pub fn over<S>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
    {
        Self(Transport::new(tower::service_fn(move |request| {
            service.clone().oneshot(request).map_err(|error| unavailable(&*error.into()))
        })))
    }

    pub fn control(&self) -> ControlClient<Transport> {
        ControlClient::new(self.0.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn operations(&self) -> OperationsClient<Transport> {
        OperationsClient::new(self.0.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn agents(&self) -> AgentsClient<Transport> {
        AgentsClient::new(self.0.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }
}

/// The innermost cause says the most: the outer ones say only "transport error".
fn unavailable(error: &(dyn std::error::Error + 'static)) -> tonic::Status {
    let innermost =
        std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    tonic::Status::unavailable(innermost.to_string())
}
