//! Posts a verdict or an alert. Slack reads the body's `text`, and programs read the rest.

use std::{fmt::Write, time::Duration};

use insitu_fetch::{Request, StatusCode};
use insitu_model::{
    Piece, Run, RunId, SecretError, Secrets, System, Template, TestResult, Verdict, Webhook,
    some_of,
};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(10);
/// It doubles after each attempt.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const ALERT_ATTEMPTS: usize = 3;
const MAX_LINES: usize = 10;
const LONGEST_LINE: usize = 300;

/// How an attempt to notify ended, for people.
pub(crate) enum Outcome {
    Done(String),
    TryAgain(String),
    GiveUp(String),
}

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("set {0} or {0}_FILE for the coordinator")]
    Unset(String),
    #[error(transparent)]
    Secret(SecretError),
    #[error("the URL or a header is unusable: {0}")]
    Unusable(axum::http::Error),
}

/// `attempt` counts from 0.
pub(crate) fn pause_after(attempt: usize) -> Duration {
    (0..attempt).fold(FIRST_PAUSE, |pause, _| pause.saturating_mul(2))
}

/// Tells the log and every webhook at once, without waiting for the run to end.
pub(crate) fn alert(system: &System, run: Option<RunId>, text: &str) {
    tracing::error!(run = run.map(tracing::field::display), "{text}");
    for webhook in &system.notify {
        let (webhook, body) = (Webhook::clone(webhook), alert_body(run, text));
        tokio::spawn(async move {
            for attempt in 0..ALERT_ATTEMPTS {
                match post(&webhook, &body).await {
                    Outcome::Done(_) => return,
                    Outcome::TryAgain(why) | Outcome::GiveUp(why) => {
                        tracing::warn!("{} took no alert: {why}", origin(&webhook))
                    }
                }
                tokio::time::sleep(pause_after(attempt)).await;
            }
        });
    }
}

/// The URL without its path, which is often a password.
pub(crate) fn origin(webhook: &Webhook) -> String {
    let shown = webhook.url.pieces().iter().map(|piece| match piece {
        Piece::Text(text) | Piece::Data(text) => text.clone(),
        Piece::Variable(name) => format!("{{{{ {name} }}}}"),
    });
    let url: String = shown.collect();
    let (scheme, rest) = url.split_once("://").unwrap_or(("", &url));
    let host = rest.split(['/', '?', '#']).next().and_then(|all| all.rsplit('@').next());
    let separator = if scheme.is_empty() { "" } else { "://" };
    format!("{scheme}{separator}{}", host.unwrap_or_default())
}

pub(crate) async fn post(webhook: &Webhook, body: &Value) -> Outcome {
    let secrets = Secrets::default();
    let request = match request(webhook, body, &secrets) {
        Ok(request) => request,
        Err(cause) => return Outcome::GiveUp(cause.to_string()),
    };
    match insitu_fetch::send(request, PATIENCE).await.map(|reply| reply.status) {
        Ok(status) if status.is_success() => Outcome::Done(status.to_string()),
        Ok(status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)) => {
            Outcome::TryAgain(status.to_string())
        }
        Ok(status) if status.is_server_error() => Outcome::TryAgain(status.to_string()),
        Ok(status) => Outcome::GiveUp(status.to_string()),
        Err(error) => Outcome::TryAgain(secrets.mask(&error.to_string()).into()),
    }
}

fn request(
    webhook: &Webhook,
    body: &Value,
    secrets: &Secrets,
) -> Result<Request<Vec<u8>>, RequestError> {
    let secret = |variable: &str| {
        let name = variable.strip_prefix("secret.").unwrap_or(variable);
        // It opens the store, which has the authority's key.
        if name == "PGPASSWORD" {
            return Err(RequestError::Secret(SecretError::Reserved(name.into())));
        }
        secrets.get(name, &|name| std::env::var(name).ok()).map_err(|error| match error {
            SecretError::Missing(_) => RequestError::Unset(name.into()),
            other => RequestError::Secret(other),
        })
    };
    let fill = |template: &Template| template.render(secret);
    let mut request = Request::post(fill(&webhook.url)?).header("content-type", "application/json");
    for (name, value) in &webhook.headers {
        request = request.header(name, fill(value)?);
    }
    request.body(body.to_string().into()).map_err(RequestError::Unusable)
}

fn alert_body(run: Option<RunId>, alert: &str) -> Value {
    let text = run.map_or_else(|| alert.into(), |run| format!("run {run}: {alert}"));
    json!({ "text": without_markup(&text), "id": run, "alert": alert })
}

pub(crate) fn body(run: &Run) -> Value {
    let unpassed = || run.results().filter(|test| test.outcome.verdict != Verdict::Pass);
    let tests = unpassed().map(|test| {
        json!({ "name": test.label(), "verdict": test.outcome.verdict, "reason": test.outcome.reason, "evidence": test.evidence })
    });
    json!({
        "text": text(run, unpassed()),
        "id": run.id,
        "system": run.system,
        "verdict": run.verdict,
        "reason": run.reason,
        "changed": run.changed,
        "suspects": run.suspects,
        "only_on_copies": run.tested_only_on_copies(),
        "only_assumed": run.only_assumed(),
        "not_passed": tests.collect::<Vec<_>>(),
    })
}

fn text<'a>(run: &Run, unpassed: impl Iterator<Item = &'a TestResult>) -> String {
    let verdict = run.verdict.unwrap_or_default();
    let mut text = format!("{}: run {} ended with {verdict}", run.system, run.id);
    let changes = run.trigger.iter().flat_map(|trigger| &trigger.changes).map(ToString::to_string);
    let tests = unpassed.map(|test| {
        let reason = test.outcome.reason.as_deref().unwrap_or_default();
        format!("{} {}: {reason}", test.outcome.verdict, test.label())
    });
    let copied = Some(run.tested_only_on_copies()).filter(|names| !names.is_empty());
    let copied =
        copied.map(|names| format!("tested on a copy, and not live: {}", some_of(names, 10)));
    let lines = changes
        .take(MAX_LINES)
        .chain(run.reason.clone())
        .chain(tests.take(MAX_LINES))
        .chain(copied);
    for line in lines {
        let _ = write!(text, "\n• {}", line.chars().take(LONGEST_LINE).collect::<String>());
    }
    without_markup(&text)
}

/// Slack reads these three as markup, through which a tested system could mention or link.
fn without_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
