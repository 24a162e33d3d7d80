//! Runs one of the gate crate's tagging proxies for as long as a trial needs it.

use std::{
    future::pending,
    io,
    sync::{Arc, OnceLock, atomic::AtomicU64},
    task::Poll,
};

use insitu_gate::Tagging;
use insitu_model::Address;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::relay::LOOPBACK;

pub(crate) struct TaggingProxy {
    pub address: Address,
    pub requests: Arc<AtomicU64>,
    pub tls: Arc<OnceLock<insitu_tls::Client>>,
    _task: AbortOnDropHandle<Result<(), insitu_gate::Error>>,
}

impl TaggingProxy {
    pub async fn open(target: &Address, tagging: Tagging) -> io::Result<Self> {
        let listener = TcpListener::bind((LOOPBACK, 0)).await?;
        let address = target.moved_to(listener.local_addr()?);
        let (requests, tls) = (tagging.requests.clone(), tagging.tls.clone());
        let serving = insitu_gate::tagging_proxy(
            listener,
            target.uri().clone(),
            target.origin().clone(),
            tagging,
            pending(),
        );
        let mut serving = Box::pin(serving);
        // It checks its settings before it first waits.
        if let Poll::Ready(outcome) = futures_util::poll!(&mut serving) {
            return Err(outcome.err().map_or(io::ErrorKind::Other.into(), io::Error::other));
        }
        Ok(Self { address, requests, tls, _task: AbortOnDropHandle::new(tokio::spawn(serving)) })
    }
}
