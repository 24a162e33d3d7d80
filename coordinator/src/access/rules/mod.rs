//! The one table of who may call what. A route or RPC that is not in it is refused to everybody.

use std::sync::LazyLock;

use axum::http::Request;
use insitu_proto::{
    LARGEST_MESSAGE,
    access::Role::{self, Admin, Join, Node, Operator, Trigger, Viewer},
};

use self::Accepts::{Certificate, Password, Session};

const ANYONE: &[Role] = &[];
const ANY_CALLER: &[Role] = &[Viewer, Trigger, Operator, Admin, Join, Node];
const VIEWER: &[Role] = &[Viewer, Trigger, Operator, Admin];
const TRIGGER: &[Role] = &[Trigger, Operator, Admin];
/// Whoever submits a system file runs commands on nodes.
const OPERATOR: &[Role] = &[Operator, Admin];
const ADMIN: &[Role] = &[Admin];
/// An agent that shares the coordinator's home has the admin token.
const AGENT: &[Role] = &[Node, Admin];

/// Embedded runs are left out of the audit log: the history has them, and they start sooner.
pub(super) const RUN: &str = "run";
const LARGEST_REQUEST: usize = 1 << 20;

const RULES: &[Rule] = &[
    get("/healthz", ANYONE),
    get("/metrics", VIEWER),
    get("/api/v1/openapi.json", VIEWER),
    get("/api/v1/runs", VIEWER),
    get("/api/v1/runs/{id}", VIEWER),
    get("/api/v1/runs/{id}/plan", VIEWER),
    get("/api/v1/runs/{id}/events", VIEWER),
    get("/api/v1/flaky", VIEWER),
    get("/api/v1/nodes", VIEWER),
    get("/api/v1/nodes/{name}/history", VIEWER),
    get("/api/v1/nodes/{name}/components", VIEWER),
    get("/api/v1/systems", VIEWER),
    get("/api/v1/systems/{name}/marks", VIEWER),
    post("/api/v1/systems/{name}/plan", VIEWER),
    get("/api/v1/triggers", VIEWER),
    post("/api/v1/triggers", TRIGGER).audited("trigger").accepts(Password),
    post("/api/v1/triggers/flagger", TRIGGER).audited("trigger").accepts(Password),
    get("/api/v1/triggers/argo", TRIGGER).audited("trigger").accepts(Password),
    // These two pass no review, and may run a system that was never applied.
    post("/api/v1/systems/{name}/runs", OPERATOR).audited(RUN),
    post("/api/v1/runs/{id}/rerun", OPERATOR).audited(RUN),
    post("/api/v1/runs/{id}/stop", OPERATOR).audited("stop"),
    post("/api/v1/runs/{id}/approve", OPERATOR).audited("decide"),
    post("/api/v1/runs/{id}/reject", OPERATOR).audited("decide"),
    post("/api/v1/runs/{id}/revise", OPERATOR).audited("revise"),
    post("/api/v1/components/{name}/clear", OPERATOR).audited("clear"),
    post("/api/v1/nodes/{name}/drain", OPERATOR).audited("drain"),
    post("/api/v1/nodes/{name}/undrain", OPERATOR).audited("drain"),
    get("/", ANYONE),
    get("/console", ANYONE),
    get("/console/", ANYONE),
    get("/console/console.css", ANYONE),
    get("/console/console.js", ANYONE),
    get("/console/sign-in", ANYONE),
    page("/console/system"),
    page("/console/nodes"),
    page("/console/node"),
    page("/console/plan"),
    page("/console/runs"),
    page("/console/runs/{id}"),
    page("/console/runs/{id}/plan"),
    page("/console/triggers"),
    page("/console/flaky"),
    page("/console/{*unknown}"),
    post("/console/sign-out", VIEWER).accepts(Session),
    form("/console/start", RUN),
    form("/console/runs/{id}/rerun", RUN),
    form("/console/runs/{id}/stop", "stop"),
    form("/console/runs/{id}/decide", "decide"),
    form("/console/runs/{id}/revise", "revise"),
    form("/console/clear", "clear"),
    form("/console/drain", "drain"),
    rpc("/grpc.health.v1.Health/Check", ANYONE),
    rpc("/grpc.health.v1.Health/Watch", ANYONE),
    rpc("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", VIEWER),
    rpc("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", VIEWER),
    rpc("/insitu.v1.Control/Follow", VIEWER),
    rpc("/insitu.v1.Control/GetRun", VIEWER),
    rpc("/insitu.v1.Control/ListRuns", VIEWER),
    rpc("/insitu.v1.Control/ListNodes", VIEWER),
    rpc("/insitu.v1.Control/AwaitTrigger", VIEWER),
    rpc("/insitu.v1.Control/Plan", OPERATOR).large(),
    rpc("/insitu.v1.Control/Start", OPERATOR).large().audited(RUN),
    rpc("/insitu.v1.Control/Apply", OPERATOR).large().audited("apply"),
    rpc("/insitu.v1.Control/MissingFiles", OPERATOR).large(),
    rpc("/insitu.v1.Control/Upload", OPERATOR).stream(),
    rpc("/insitu.v1.Control/Stop", OPERATOR).audited("stop"),
    rpc("/insitu.v1.Control/Clear", OPERATOR).audited("clear"),
    rpc("/insitu.v1.Control/ForgetBaseline", OPERATOR).audited("forget-baseline"),
    // It hands out production data, with the credentials of business callers.
    rpc("/insitu.v1.Control/Tap", ADMIN).stream().audited("record"),
    rpc("/insitu.v1.Control/Replay", ADMIN).large().audited("record"),
    rpc("/insitu.v1.Control/Discover", OPERATOR).large().audited("discover"),
    rpc("/insitu.v1.Control/ListRunning", OPERATOR).audited("discover"),
    rpc("/insitu.v1.Operations/GetPlan", VIEWER),
    rpc("/insitu.v1.Operations/MakeSignInLink", VIEWER).audited("sign-in"),
    rpc("/insitu.v1.Operations/Decide", OPERATOR).audited("decide"),
    rpc("/insitu.v1.Operations/Drain", OPERATOR).audited("drain"),
    rpc("/insitu.v1.Agents/Attend", AGENT).stream(),
    rpc("/insitu.v1.Agents/Tunnel", AGENT).stream(),
    rpc("/insitu.v1.Agents/Download", AGENT).stream(),
    rpc("/insitu.v1.Agents/Tap", AGENT).stream(),
    rpc("/insitu.v1.Access/WhoAmI", ANY_CALLER),
    rpc("/insitu.v1.Access/Join", &[Join]).audited("join"),
    rpc("/insitu.v1.Access/Renew", &[Node]),
    rpc("/insitu.v1.Access/CreateToken", ADMIN).audited("create-token"),
    rpc("/insitu.v1.Access/ListTokens", ADMIN),
    rpc("/insitu.v1.Access/RevokeToken", ADMIN).audited("revoke-token"),
    rpc("/insitu.v1.Access/ListMembers", ADMIN),
    rpc("/insitu.v1.Access/RevokeNode", ADMIN).audited("revoke"),
    rpc("/insitu.v1.Access/ShowAuthority", ADMIN),
    rpc("/insitu.v1.Access/RotateAuthority", ADMIN).audited("rotate-authority"),
    rpc("/insitu.v1.Access/RetireAuthority", ADMIN).audited("retire-authority"),
    rpc("/insitu.v1.Access/ReadAudit", ADMIN),
];

pub(super) struct Rule {
    method: &'static str,
    /// An HTTP route as the router has it, or an RPC's path.
    pub route: &'static str,
    /// From the least. Without any, no credentials are needed.
    pub roles: &'static [Role],
    /// Its name in the audit log.
    pub action: Option<&'static str>,
    /// A stream has a limit on each message instead, and does not count towards the request rate:
    /// one run may need thousands.
    pub largest_body: Option<usize>,
    pub accepts: Accepts,
}

/// What may stand in for a bearer token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accepts {
    Certificate,
    /// Of basic authentication, for controllers that can send no header of the user's.
    Password,
    /// The console's cookie.
    Session,
}

const fn get(route: &'static str, roles: &'static [Role]) -> Rule {
    let largest_body = Some(LARGEST_REQUEST);
    Rule { method: "GET", route, roles, action: None, largest_body, accepts: Certificate }
}

const fn page(route: &'static str) -> Rule {
    get(route, VIEWER).accepts(Session)
}

const fn form(route: &'static str, action: &'static str) -> Rule {
    post(route, OPERATOR).audited(action).accepts(Session)
}

const fn post(route: &'static str, roles: &'static [Role]) -> Rule {
    Rule { method: "POST", ..get(route, roles) }
}

const fn rpc(name: &'static str, roles: &'static [Role]) -> Rule {
    post(name, roles)
}

impl Rule {
    const fn audited(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }

    const fn large(self) -> Self {
        Self { largest_body: Some(LARGEST_MESSAGE), ..self }
    }

    const fn stream(self) -> Self {
        Self { largest_body: None, ..self }
    }

    const fn accepts(self, accepts: Accepts) -> Self {
        Self { accepts, ..self }
    }

    pub fn of<B>(request: &Request<B>) -> Option<&'static Self> {
        let route = *ROUTES.at(request.uri().path()).ok()?.value;
        let method = match request.method().as_str() {
            "HEAD" => "GET",
            method => method,
        };
        RULES.iter().find(|rule| rule.method == method && rule.route == route)
    }
}

/// The matcher that axum routes with, so that the two cannot read a path differently.
static ROUTES: LazyLock<matchit::Router<&str>> = LazyLock::new(|| {
    let mut routes = matchit::Router::new();
    for rule in RULES {
        // A route with a second method is there already.
        let _ = routes.insert(rule.route, rule.route);
    }
    routes
});

#[cfg(test)]
mod tests;
