//! The gRPC service on the control socket.

use std::{sync::Arc, time::Duration};

use futures_util::stream::{BoxStream, StreamExt};
use insitu_model::{Route, tag::is_writing};
use insitu_proto::gate::{
    self as wire,
    gate_server::{Gate, GateServer},
};
use insitu_proto::{
    WIRE_VERSION, WIRE_VERSION_HEADER, from_json,
    v1::{Exchanges, TapTerms},
};
use tokio::{net::UnixListener, sync::mpsc, time::Instant};
use tokio_stream::wrappers::{UnboundedReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Shared, lease,
    tokens::{Registered, Rule},
};
use crate::{
    Error, Report,
    folder::{self, RelaySocket},
    proxy::{ACCEPT_PAUSE, Dialer, Upstream},
};

type Replies = BoxStream<'static, Result<wire::Reply, Status>>;
type Answer<T> = Result<Response<T>, Status>;

pub(super) async fn serve(gate: Arc<Shared>, socket: UnixListener) {
    let stopped = gate.stopped.clone().cancelled_owned();
    let agents = UnixListenerStream::new(socket).then(async |accepted| {
        if accepted.is_err() {
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        accepted
    });
    let service = GateServer::new(Service(gate));
    let server = tonic::transport::Server::builder();
    if let Err(cause) = server.serve_with_incoming_shutdown(service, agents, stopped).await {
        tracing::error!("the control socket failed: {cause}");
    }
}

pub(super) fn reply(outcome: Result<wire::Reply, Error>) -> wire::Reply {
    outcome
        .unwrap_or_else(|error| wire::Reply { failure: Some(error.into()), ..Default::default() })
}

fn of_same_version<T>(request: Request<T>) -> Result<T, Status> {
    if request.metadata().get(WIRE_VERSION_HEADER) != Some(&WIRE_VERSION.into()) {
        return Err(insitu_proto::other_version("agent", "gate"));
    }
    Ok(request.into_inner())
}

struct Service(Arc<Shared>);

impl Service {
    /// Runs `reply_to` as a task of its own, which the caller's leaving does not cancel.
    fn stream_replies<F: Future<Output = ()> + Send + 'static>(
        &self,
        reply_to: impl FnOnce(Arc<Shared>, mpsc::UnboundedSender<wire::Reply>) -> F,
    ) -> Answer<Replies> {
        let (replies, outgoing) = mpsc::unbounded_channel();
        tokio::spawn(reply_to(self.0.clone(), replies));
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }
}

#[tonic::async_trait]
impl Gate for Service {
    type RegisterStream = Replies;
    type HoldStream = Replies;
    type TapStream = BoxStream<'static, Result<Exchanges, Status>>;

    async fn describe(&self, _: Request<wire::Empty>) -> Answer<wire::Description> {
        Ok(Response::new(wire::Description {
            id: self.0.home.id.clone(),
            component: self.0.config.component.clone(),
            listen: self.0.address.to_string(),
            upstream: self.0.config.upstream.to_string(),
            dirty: self.0.home.dirty(),
            system: self.0.home.system(),
            wire_version: WIRE_VERSION,
            marks_json: insitu_proto::to_json(&self.0.late.marks())?,
        }))
    }

    async fn prove(&self, nonce: Request<wire::Proof>) -> Answer<wire::Proof> {
        Ok(Response::new(wire::Proof { text: self.0.signer.sign(nonce.get_ref().text.as_bytes()) }))
    }

    async fn register(&self, requests: Request<Streaming<wire::Registration>>) -> Answer<Replies> {
        let mut requests = of_same_version(requests)?;
        let registration = requests.message().await?.unwrap_or_default();
        self.stream_replies(async move |gate, replies| {
            let last = async {
                let token = registration.token.clone();
                let (mut registered, _relay) = register(&gate, registration)?;
                replies.send(wire::Reply::default()).ok();
                let serving = serve_registration(&registered, &mut requests, &replies);
                let closed = gate.stopped.run_until_cancelled(serving).await;
                let traffic = registered.end();
                if is_writing(&token) {
                    gate.saved.report(&token);
                }
                closed.ok_or_else(|| Error::Unreachable("the gate shut down".into()))?;
                Ok(Report { traffic, ..Report::default() }.into())
            };
            replies.send(reply(last.await)).ok();
        })
    }

    async fn hold(&self, requests: Request<Streaming<wire::LeaseRequest>>) -> Answer<Replies> {
        let requests = of_same_version(requests)?;
        self.stream_replies(|gate, replies| lease::serve(gate, requests, replies))
    }

    async fn tap(&self, requests: Request<Streaming<TapTerms>>) -> Answer<Self::TapStream> {
        let mut requests = of_same_version(requests)?;
        let terms = requests.message().await?.unwrap_or_default();
        let closing = async move { drop(requests.message().await) };
        let batches = self.0.taps.open(terms)?.batches(closing, self.0.stopped.clone());
        Ok(Response::new(batches.boxed()))
    }

    async fn clear(&self, _: Request<wire::Empty>) -> Answer<wire::Reply> {
        Ok(Response::new(reply(lease::clear(&self.0).await.map(|()| wire::Reply::default()))))
    }

    async fn release_late(&self, request: Request<wire::LateRelease>) -> Answer<wire::Empty> {
        self.0.late.release(request.get_ref().as_business);
        Ok(Response::new(wire::Empty {}))
    }
}

/// Returns when the agent closes its side.
async fn serve_registration(
    registered: &Registered,
    requests: &mut Streaming<wire::Registration>,
    replies: &mpsc::UnboundedSender<wire::Reply>,
) {
    let mut awaited = None;
    loop {
        let quiet = async move {
            let (since, quiet) = awaited?;
            registered.until_quiet(since, quiet).await;
            Some(())
        };
        let notice = tokio::select! {
            biased;
            request = requests.message() => {
                let Ok(Some(request)) = request else { return };
                awaited = Some((Instant::now(), Duration::from_micros(request.quiet_micros)));
                continue;
            }
            () = registered.stopped_one() => wire::Notice::Stopped,
            Some(()) = quiet => {
                awaited = None;
                wire::Notice::Quiet
            }
        };
        replies.send(wire::Reply { notice: notice.into(), ..Default::default() }).ok();
    }
}

fn register(
    gate: &Shared,
    registration: wire::Registration,
) -> Result<(Registered, Option<RelaySocket>), Error> {
    let (mut socket, name) = (None, registration.relay);
    let rule = match from_json(&registration.route_json)? {
        Route::Pass => Rule::Pass,
        Route::Refuse => Rule::Refuse,
        Route::Divert if name.starts_with(folder::RELAY_PREFIX) && !name.contains('/') => {
            let relay =
                Dialer::Unix(socket.insert(RelaySocket(gate.home.state.join(name))).0.clone());
            Rule::Divert(Upstream::new(
                relay,
                &gate.config.upstream,
                gate.config.upstream_protocol,
            )?)
        }
        _ => return Err(Error::Invalid("the registration has no usable route".into())),
    };
    gate.late.forget(&registration.token);
    let (hops, unmarked) =
        (from_json(&registration.hops_json)?, from_json(&registration.unmarked_json)?);
    Ok((gate.tokens.register(registration.token, rule, hops, unmarked)?, socket))
}
