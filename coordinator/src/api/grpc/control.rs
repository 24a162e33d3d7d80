//! The gRPC service for operators and pipelines.

use std::{future::ready, io, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use insitu_proto::v1::{
    self, ClearRequest, Empty, FileChunk, FileHashes, Json, RunName, RunQuery,
    control_server::Control,
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, Api, json, run_id};
use crate::{
    Error,
    access::Caller,
    calls,
    scheduler::{Origin, Submission},
    triggers::Applied,
};

pub(super) struct Service(pub Arc<Api>);

#[tonic::async_trait]
impl Control for Service {
    type FollowStream = Answers<Json>;
    type TapStream = Answers<v1::Exchanges>;

    async fn plan(&self, request: Request<v1::Submission>) -> Answer<Json> {
        let is_abridged = request.metadata().contains_key(insitu_proto::ABRIDGED_HEADER);
        let submission = Submission::read(request.into_inner())?;
        let (mut plan, _) = self.0.scheduler.planner().plan(&submission).await?;
        if is_abridged {
            plan.abridge();
        }
        let answer = json(&plan);
        // Freeing a large plan would delay the answer.
        tokio::task::spawn_blocking(|| drop((plan, submission)));
        answer
    }

    async fn start(&self, request: Request<v1::Submission>) -> Answer<RunName> {
        let caller = Caller::of(&request)?;
        let key = request
            .metadata()
            .get(insitu_proto::KEY_HEADER)
            .map(|key| insitu_state::content_hash(key.as_bytes()));
        let origin = Origin { request_key: key, ..Origin::default() };
        let id = self.0.scheduler.start(request.into_inner(), origin).await?;
        caller.concerns(format_args!("run {id}"));
        Ok(Response::new(id.into()))
    }

    async fn apply(&self, request: Request<v1::Application>) -> Answer<Json> {
        let caller = Caller::of(&request)?;
        let v1::Application { submission, by } = request.into_inner();
        let reading = tokio::task::spawn_blocking(|| Applied::read(submission.unwrap_or_default()));
        let applied = reading.await.map_err(Error::from)??;
        caller.concerns(&applied.system.name);
        caller.check_may_apply(&applied.system)?;
        // In a task of its own, so that a client that hangs up cannot leave a system half applied.
        let api = self.0.clone();
        let applying = tokio::spawn(async move { api.triggers.apply(applied.into(), by).await });
        json(&applying.await.map_err(Error::from)??)
    }

    async fn await_trigger(&self, request: Request<v1::TriggerName>) -> Answer<Json> {
        json(
            &self
                .0
                .triggers
                .inbox()
                .await_fate(request.get_ref().id, Duration::from_secs(1))
                .await?,
        )
    }

    async fn follow(&self, request: Request<RunName>) -> Answer<Self::FollowStream> {
        let id = run_id(&request.get_ref().id)?;
        let stalls =
            self.0.scheduler.live_run(id).map(|live| WatchStream::new(live.stalled.subscribe()));
        let stalls = stream::iter(stalls).flatten().filter_map(ready).map(|cause| {
            Err(Status::failed_precondition(format!(
                "{cause}. The run has no verdict, and goes on when its database works again"
            )))
        });

        let events = self.0.scheduler.follow(id).map(|event| Json::of(&event?));
        let until_the_last =
            stream::select(events.map(Some).chain(stream::iter([None])), stalls.map(Some));
        Ok(Response::new(
            tokio_stream::StreamExt::map_while(until_the_last, |answer| answer).boxed(),
        ))
    }

    async fn stop(&self, request: Request<RunName>) -> Answer<Empty> {
        Caller::of(&request)?.concerns(format_args!("run {}", request.get_ref().id));
        self.0.scheduler.stop(run_id(&request.get_ref().id)?).await?;
        Ok(Response::new(Empty {}))
    }

    async fn get_run(&self, request: Request<RunName>) -> Answer<Json> {
        json(&self.0.scheduler.run(run_id(&request.get_ref().id)?).await?)
    }

    async fn list_runs(&self, request: Request<RunQuery>) -> Answer<Json> {
        json(&self.0.store.runs(request.get_ref().limit).await.map_err(Error::from)?)
    }

    async fn list_nodes(&self, _: Request<Empty>) -> Answer<Json> {
        json(&self.0.registry.statuses_with_components())
    }

    async fn clear(&self, request: Request<ClearRequest>) -> Answer<Json> {
        let ClearRequest { component, system, as_business } = request.get_ref();
        Caller::of(&request)?.concerns(component);
        json(&self.0.clear(system.as_deref(), component, *as_business).await?)
    }

    async fn forget_baseline(&self, request: Request<v1::BaselineName>) -> Answer<Json> {
        let v1::BaselineName { system, component } = request.get_ref();
        Caller::of(&request)?.concerns(component);
        json(&self.0.store.forget_baseline(system, component).await.map_err(Error::from)?)
    }

    async fn tap(&self, request: Request<v1::TapRequest>) -> Answer<Self::TapStream> {
        Caller::of(&request)?.concerns(&request.get_ref().component);
        super::recording::start(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn discover(&self, request: Request<v1::DiscoveryRequest>) -> Answer<Json> {
        let v1::DiscoveryRequest { system_json, duration_ms, is_draft } = request.get_ref();
        let system: insitu_model::System = insitu_proto::from_json(system_json)?;
        Caller::of(&request)?.concerns(&system.name);
        let (store, duration) =
            ((!is_draft).then_some(&*self.0.store), Duration::from_millis(*duration_ms));
        json(&calls::discover(&self.0.registry, store, &system, duration).await?)
    }

    async fn replay(&self, request: Request<v1::Submission>) -> Answer<Json> {
        json(&self.0.scheduler.replay(request.into_inner()).await?)
    }

    async fn list_running(&self, _: Request<Empty>) -> Answer<Json> {
        json(&calls::running(&self.0.registry).await?)
    }

    async fn missing_files(&self, request: Request<FileHashes>) -> Answer<FileHashes> {
        let mut hashes = Vec::new();
        for hash in request.into_inner().hashes {
            if !self.0.files.has(&hash).await? {
                hashes.push(hash);
            }
        }
        Ok(Response::new(FileHashes { hashes }))
    }

    async fn upload(&self, request: Request<Streaming<FileChunk>>) -> Answer<Empty> {
        let mut chunks = request.into_inner();
        let first = chunks
            .message()
            .await?
            .ok_or_else(|| Status::invalid_argument("the upload is empty"))?;
        let hash = first.hash.clone();
        let content = stream::iter([Ok(first)])
            .chain(chunks)
            .map_ok(|chunk| chunk.data.into())
            .map_err(io::Error::other);
        self.0.files.receive(&hash, content).await?;
        Ok(Response::new(Empty {}))
    }
}
