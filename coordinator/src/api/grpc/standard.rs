//! gRPC's standard health and reflection services.

use axum::Router;
use insitu_proto::DESCRIPTORS;
use tonic::server::NamedService;
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder;

use crate::Error;

const SERVICES: [&str; 4] =
    ["insitu.v1.Access", "insitu.v1.Control", "insitu.v1.Operations", "insitu.v1.Agents"];

fn path<S: NamedService>(_: &S) -> String {
    format!("/{}/{{method}}", S::NAME)
}

pub(in crate::api) async fn health() -> Router {
    let (reporter, service) = tonic_health::server::health_reporter();
    for name in SERVICES {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    Router::new().route_service(&path(&service), service)
}

/// In both versions, as many clients still ask for the older.
pub(in crate::api) fn reflection() -> Result<Router, Error> {
    let builder = || {
        let described = Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let served = SERVICES.into_iter().chain(["grpc.health.v1.Health"]);
        served.fold(described, |builder, name| builder.with_service_name(name))
    };
    let (current, older) = (builder().build_v1()?, builder().build_v1alpha()?);
    Ok(Router::new().route_service(&path(&current), current).route_service(&path(&older), older))
}
