//! The gRPC service for tokens, certificates and the audit log.

use std::{sync::Arc, time::Duration};

use insitu_proto::{
    access::TokenTerms,
    v1::{
        AuditQuery, Certificate, CertificateRequest, Empty, Json, NewToken, Retirement, Revocation,
        TokenName, access_server::Access,
    },
};
use tonic::{Request, Response};

use super::{Answer, json};
use crate::access::{self, Caller};

pub(super) struct Service(pub Arc<access::Access>);

#[tonic::async_trait]
impl Access for Service {
    async fn join(&self, request: Request<CertificateRequest>) -> Answer<Certificate> {
        let caller = Caller::of(&request)?;
        caller.concerns(&request.get_ref().node);
        Ok(Response::new(self.0.join(&caller, request.into_inner()).await?))
    }

    async fn renew(&self, request: Request<CertificateRequest>) -> Answer<Certificate> {
        Ok(Response::new(self.0.renew(&Caller::of(&request)?, request.into_inner()).await?))
    }

    async fn who_am_i(&self, request: Request<Empty>) -> Answer<Json> {
        json(&Caller::of(&request)?.identity())
    }

    async fn create_token(&self, request: Request<Json>) -> Answer<NewToken> {
        let (caller, terms) = (Caller::of(&request)?, request.get_ref().read::<TokenTerms>()?);
        caller.concerns(format_args!("{} as {}", terms.name, terms.role));
        Ok(Response::new(NewToken { token: self.0.create_token(terms, &caller).await? }))
    }

    async fn list_tokens(&self, _: Request<Empty>) -> Answer<Json> {
        json(&self.0.list_tokens().await?)
    }

    async fn revoke_token(&self, request: Request<TokenName>) -> Answer<Empty> {
        let name = &request.get_ref().name;
        Caller::of(&request)?.concerns(name);
        self.0.revoke_token(name).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_members(&self, _: Request<Empty>) -> Answer<Json> {
        json(&self.0.list_members().await?)
    }

    async fn revoke_node(&self, request: Request<Revocation>) -> Answer<Empty> {
        let Revocation { node, lift } = request.get_ref();
        Caller::of(&request)?
            .concerns(format_args!("{node}{}", if *lift { ", lifted" } else { "" }));
        self.0.revoke_node(node, *lift).await?;
        Ok(Response::new(Empty {}))
    }

    async fn show_authority(&self, _: Request<Empty>) -> Answer<Json> {
        json(&self.0.authority_status().await?)
    }

    async fn rotate_authority(&self, _: Request<Empty>) -> Answer<Json> {
        json(&self.0.rotate_authority().await?)
    }

    async fn retire_authority(&self, request: Request<Retirement>) -> Answer<Json> {
        json(&self.0.retire_authority(request.get_ref().force).await?)
    }

    async fn read_audit(&self, request: Request<AuditQuery>) -> Answer<Json> {
        let AuditQuery { limit, within_ms } = request.into_inner();
        let within = within_ms.map_or(Duration::MAX, Duration::from_millis);
        json(&self.0.audit(within, limit).await?)
    }
}
