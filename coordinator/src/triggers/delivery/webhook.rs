//! Posts a verdict. Slack reads the body's `text`, and programs read the rest.

use std::{fmt::Write, time::Duration};

use insitu_fetch::{Request, StatusCode};
use insitu_model::{Piece, Run, SecretError, Secrets, Template, TestResult, Verdict, Webhook};
use serde_json::{Value, json};

use super::Outcome;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_LINES: usize = 10;
const LONGEST_LINE: usize = 300;

/// The URL without its path, which is often a password.
pub(super) fn origin(webhook: &Webhook) -> String {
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

pub(super) async fn post(webhook: &Webhook, body: &Value) -> Outcome {
    let secrets = Secrets::default();
    let request = match request(webhook, body, &secrets) {
        Ok(request) => request,
        Err(cause) => return Outcome::Hopeless(cause),
    };
    match insitu_fetch::send(request, PATIENCE).await.map(|reply| reply.status) {
        Ok(status) if status.is_success() => Outcome::Done(status.to_string()),
        Ok(status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)) => {
            Outcome::TryAgain(status.to_string())
        }
        Ok(status) if status.is_server_error() => Outcome::TryAgain(status.to_string()),
        Ok(status) => Outcome::Hopeless(status.to_string()),
        Err(error) => Outcome::TryAgain(secrets.mask(&error.to_string()).into()),
    }
}

fn request(webhook: &Webhook, body: &Value, secrets: &Secrets) -> Result<Request<Vec<u8>>, String> {
    let secret = |variable: &str| {
        let name = variable.strip_prefix("secret.").unwrap_or(variable);
        // It opens the store, which has the authority's key.
        if name == "PGPASSWORD" {
            return Err(SecretError::Reserved(name.into()).to_string());
        }
        secrets.get(name, &|name| std::env::var(name).ok()).map_err(|error| match error {
            SecretError::Missing(_) => format!("set {name} or {name}_FILE for the coordinator"),
            other => other.to_string(),
        })
    };
    let fill = |template: &Template| template.render(secret);
    let mut request = Request::post(fill(&webhook.url)?).header("content-type", "application/json");
    for (name, value) in &webhook.headers {
        request = request.header(name, fill(value)?);
    }
    let unusable = |error| format!("the URL or a header is unusable: {error}");
    request.body(body.to_string().into()).map_err(unusable)
}

pub(super) fn alert_body(run: &str, alert: &str) -> Value {
    json!({ "text": without_markup(&format!("run {run}: {alert}")), "id": run, "alert": alert })
}

pub(super) fn body(run: &Run) -> Value {
    let troubled = || run.tests.iter().filter(|test| test.outcome.verdict != Verdict::Pass);
    let tests = troubled().map(|test| {
        json!({ "name": test.label(), "verdict": test.outcome.verdict, "reason": test.outcome.reason })
    });
    json!({
        "text": text(run, troubled()),
        "id": run.id,
        "system": run.system,
        "verdict": run.verdict,
        "reason": run.reason,
        "changed": run.changed,
        "suspects": run.suspects,
        "not_passed": tests.collect::<Vec<_>>(),
    })
}

fn text<'a>(run: &Run, troubled: impl Iterator<Item = &'a TestResult>) -> String {
    let verdict = run.verdict.unwrap_or_default();
    let mut text = format!("{}: run {} ended with {verdict}", run.system, run.id);
    let changes = run.trigger.iter().flat_map(|trigger| &trigger.changes).map(ToString::to_string);
    let tests = troubled.map(|test| {
        let reason = test.outcome.reason.as_deref().unwrap_or_default();
        format!("{} {}: {reason}", test.outcome.verdict, test.label())
    });
    let lines = changes.take(MOST_LINES).chain(run.reason.clone()).chain(tests.take(MOST_LINES));
    for line in lines {
        let _ = write!(text, "\n• {}", line.chars().take(LONGEST_LINE).collect::<String>());
    }
    without_markup(&text)
}

/// Slack reads these three as markup, through which a tested system could mention or link.
fn without_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
