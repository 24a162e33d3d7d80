use std::{collections::BTreeSet, sync::Arc};

use axum::{Router, body::Body, http::StatusCode};
use prost::Message;
use prost_types::FileDescriptorSet;
use tower::ServiceExt;

use super::*;
use crate::{
    Embedded,
    api::{self, Api},
};

async fn coordinator(home: &tempfile::TempDir) -> Arc<Api> {
    Embedded::open(insitu_state::Home::at(home.path()).unwrap()).await.unwrap().api.clone()
}

async fn ask(router: &Router, method: &str, route: &str, token: &str) -> axum::response::Response {
    let request = Request::builder().method(method).uri(route.replace(['{', '*', '}'], ""));
    let request = request.header("authorization", format!("Bearer {token}"));
    router.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
}

/// axum lists its routes nowhere but in its `Debug` form. A route's methods are in its answer to
/// one that it lacks.
async fn served(coordinator: &Arc<Api>) -> BTreeSet<(String, String)> {
    let router = api::unguarded(coordinator).await.unwrap();
    let shown = format!("{router:?}");
    let quoted = shown.split('"').skip(1).step_by(2);
    let routes = quoted.filter(|text| text.starts_with('/') && !text.contains("__private__"));
    let descriptors = [
        insitu_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut rpcs = Vec::new();
    for file in FileDescriptorSet::decode(&descriptors.concat()[..]).unwrap().file {
        for service in &file.service {
            let prefix = format!("/{}.{}/", file.package(), service.name());
            rpcs.extend(service.method.iter().map(|method| prefix.clone() + method.name()));
        }
    }
    let (mut served, caller) = (BTreeSet::new(), embedded_caller());
    let router = router.layer(axum::Extension(caller));
    for route in routes {
        if route.starts_with("/insitu.") || route.starts_with("/grpc.") {
            let own = rpcs.iter().filter(|rpc| rpc.starts_with(route.split('{').next().unwrap()));
            served.extend(own.map(|rpc| ("POST".into(), rpc.clone())));
        } else {
            let answer = ask(&router, "TRACE", route, "").await;
            let methods = answer.headers().get("allow").expect(route).to_str().unwrap().split(',');
            let methods = methods.filter(|&method| method != "HEAD");
            served.extend(methods.map(|method| (method.into(), route.into())));
        }
    }
    served
}

fn embedded_caller() -> crate::access::Caller {
    crate::access::Caller::new(crate::access::caller::Principal::new("test", Admin), None, None)
}

#[tokio::test]
async fn the_table_lists_exactly_the_routes_and_rpcs_that_are_served() {
    let home = tempfile::tempdir().unwrap();
    let served = served(&coordinator(&home).await).await;
    let listed =
        BTreeSet::from_iter(RULES.iter().map(|rule| (rule.method.into(), rule.route.into())));
    assert_eq!(listed.len(), RULES.len(), "a route is listed twice");
    assert_eq!(
        Vec::from_iter(served.symmetric_difference(&listed)),
        Vec::<&(String, String)>::new()
    );
}

#[tokio::test]
async fn each_route_refuses_strangers_and_roles_that_it_does_not_list() {
    let home = tempfile::tempdir().unwrap();
    let coordinator = coordinator(&home).await;
    let unlisted = axum::routing::get("secret");
    let router = api::unguarded(&coordinator).await.unwrap().route("/unlisted", unlisted);
    let router = coordinator
        .access
        .guard(router, |code, _| axum::response::IntoResponse::into_response(code));
    let guarded = || RULES.iter().filter(|rule| !rule.roles.is_empty());
    for role in [Viewer, Trigger, Operator, Admin, Join] {
        let lifetime = Some(insitu_model::Period::from_millis(3_600_000));
        let terms = insitu_proto::access::TokenTerms {
            name: role.to_string(),
            role,
            lifetime,
            node: None,
            replaces: false,
        };
        let token = coordinator.access.create_token(terms, &embedded_caller()).await.unwrap();
        for rule in guarded() {
            let status = ask(&router, rule.method, rule.route, &token).await.status();
            assert_eq!(
                status == StatusCode::FORBIDDEN,
                !rule.roles.contains(&role),
                "{role} {}",
                rule.route
            );
        }
        assert_eq!(ask(&router, "GET", "/unlisted", &token).await.status(), StatusCode::NOT_FOUND);
    }
    for rule in guarded() {
        let status = ask(&router, rule.method, rule.route, "unknown").await.status();
        assert_eq!(status, StatusCode::UNAUTHORIZED, "{}", rule.route);
    }
}
