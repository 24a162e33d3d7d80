use std::{fmt::Display, time::Duration};

use clap::Subcommand;
use insitu_model::Period;
use insitu_proto::{
    access::{Identity, Role, TokenStatus, TokenTerms},
    v1::{Empty, Json, TokenName},
};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::level_filters::LevelFilter;

use super::Global;
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::{self, Finished, Interrupts},
    report::{self, access},
};

/// The minimum lifetime of a token in a Secret. Each is replaced at a third of its life, and each
/// leaves a record.
const MIN_ROTATED_LIFETIME: Period = Period::from_millis(3000);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum Action {
    /// Make a token for a person or a pipeline. It is printed once, and only its hash is kept
    Create {
        /// Names it in the audit log
        name: String,
        /// viewer reads, trigger also retests what is applied, operator also runs, applies,
        /// approves and stops, admin also manages access
        #[arg(long)]
        role: Role,
        /// How long it lasts, such as 30d. Without this, until it is revoked
        #[arg(long, value_name = "TIME")]
        expires: Option<Period>,
    },
    /// Make a token with which agents get their certificates
    Join {
        /// Only this node may use it
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// It may take over a node that has joined already, such as one that lost its disk
        #[arg(long)]
        replace: bool,
        /// How long it lasts
        #[arg(long, value_name = "TIME", default_value = "1h")]
        expires: Period,
        /// Print nothing, and until stopped keep a fresh one in this Kubernetes Secret, as `token`
        #[arg(long, value_name = "NAME")]
        keep_in_secret: Option<String>,
    },
    /// List the valid tokens
    List,
    /// End a token, and the streams that it has open
    Revoke { name: String },
    /// Show the name and role of the token in use
    Check,
}

pub async fn execute(action: Action, global: &Global) -> Finished {
    if let Action::Join { node, replace, expires, keep_in_secret: Some(secret) } = &action {
        return keep_in_secret(
            secret,
            *expires,
            || join_terms(node.clone(), *replace, *expires),
            global,
        )
        .await;
    }
    let connection = Connection::open(global).await?;
    let mut service = connection.link.access();
    let terms = match action {
        Action::Create { name, role, expires } => {
            TokenTerms { name, role, lifetime: expires, node: None, replaces: false }
        }
        Action::Join { node, replace, expires, .. } => join_terms(node, replace, expires)?,
        Action::List => {
            let tokens: Vec<TokenStatus> = service.list_tokens(Empty {}).await?.get_ref().read()?;
            return report::print(global, &tokens, || access::tokens(&tokens)).map(|()| Exit::Pass);
        }
        Action::Revoke { name } => {
            service.revoke_token(TokenName { name: name.clone() }).await?;
            let summary = || format!("Revoked the token {name}.\n");
            return report::print(global, &json!({ "revoked": name }), summary)
                .map(|()| Exit::Pass);
        }
        Action::Check => {
            let own: Identity = service.who_am_i(Empty {}).await?.get_ref().read()?;
            let summary = || format!("{} has the role {}.\n", own.name, own.role);
            return report::print(global, &own, summary).map(|()| Exit::Pass);
        }
    };
    let token = create(&connection, &terms).await?;
    let made = json!({ "name": terms.name, "role": terms.role, "token": token });
    report::print(global, &made, || format!("{token}\n"))?;
    Ok(Exit::Pass)
}

fn join_terms(node: Option<String>, replaces: bool, life: Period) -> Result<TokenTerms, Failure> {
    let name = format!("join-{:.8}", insitu_state::random_token()?);
    Ok(TokenTerms { name, role: Role::Join, lifetime: Some(life), node, replaces })
}

async fn create(connection: &Connection, terms: &TokenTerms) -> Result<String, Failure> {
    Ok(connection.link.access().create_token(Json::of(terms)?).await?.into_inner().token)
}

/// Retries forever: it runs in the coordinator's pod, which its exit would take out of service.
async fn keep_in_secret(
    secret: &str,
    life: Period,
    terms: impl Fn() -> Result<TokenTerms, Failure>,
    global: &Global,
) -> Finished {
    if life < MIN_ROTATED_LIFETIME {
        let cause = format!("with --keep-in-secret, --expires is at least {MIN_ROTATED_LIFETIME}");
        return Err(Failure::input(cause));
    }
    global.running_coordinator()?;
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let client = kube::Client::try_default().await;
    let client = client
        .map_err(|cause| Failure::input(format!("no credentials for Kubernetes: {cause}")))?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Secret"));
    let secrets = Api::<DynamicObject>::default_namespaced_with(client, &kind);

    let make = async || create(&Connection::open(global).await?, &terms()?).await;
    let renew = async || {
        let made = async || make().await.map_err(|failure| failure.message);
        let token = keep_trying("cannot make a join token", made).await;
        let patch = Patch::Merge(json!({ "stringData": { "token": token } }));
        let write = async || secrets.patch(secret, &PatchParams::default(), &patch).await;
        let publish = async {
            keep_trying("cannot write the Secret", write).await;
            tracing::info!(secret, "wrote a new join token");
            std::future::pending::<()>().await;
        };
        let _ = timeout(*life / 3, publish).await;
    };
    loop {
        tokio::select! {
            () = renew() => {}
            () = interrupts.next() => return Ok(Exit::Pass),
        }
    }
}

/// Logs each distinct error once.
async fn keep_trying<T, E: Display>(trouble: &str, attempt: impl AsyncFn() -> Result<T, E>) -> T {
    let mut last_complaint = String::new();
    loop {
        let complaint = match timeout(ATTEMPT_LIMIT, attempt()).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "no answer".into(),
        };
        if complaint != last_complaint {
            tracing::warn!("{trouble}, and trying again: {complaint}");
            last_complaint = complaint;
        }
        sleep(RETRY_EVERY).await;
    }
}
