//! Triggers over HTTP: for any pipeline, for Flagger and for Argo Rollouts.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use indexmap::IndexMap;
use insitu_model::{Change, Fate, Source, System, TriggerRecord, Verdict, suggest};
use insitu_store::QueuedTrigger;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Api, Operation, Query, read_object};
use crate::{Error, triggers::Applied};

const PATH: &str = "/api/v1/triggers";
const KEY_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_TEXT: usize = 200;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get(PATH, "List recent triggers with their fate, newest first", list)
            .query::<Page>()
            .answers::<Vec<TriggerRecord>>(),
        Operation::post(PATH, "Report a change, once for each Idempotency-Key header", report)
            .query::<Waiting>()
            .body::<Report>()
            .answers::<Receipt>(),
        Operation::post("/api/v1/triggers/flagger", "Test a canary, as Flagger's webhook", flagger)
            .body::<FlaggerCall>()
            .answers::<Receipt>(),
        Operation::get("/api/v1/triggers/argo", "Test a canary, as Argo Rollouts' metric", argo)
            .query::<ArgoCall>()
            .answers::<Receipt>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    limit: Option<u32>,
}

async fn list(
    State(api): State<Arc<Api>>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<TriggerRecord>>, Error> {
    api.triggers.inbox().recent(page.limit.unwrap_or(50)).await.map(Json)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Report {
    /// Needed if several systems were applied.
    system: Option<String>,
    /// Without any, everything is retested.
    changed: Vec<String>,
    /// By changed component, the version that its `watch.version` must report first.
    versions: IndexMap<String, String>,
    by: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Waiting {
    /// Answer with the verdict: 200 for a pass, 412 for any other.
    #[serde(default)]
    wait: bool,
}

#[derive(Serialize, JsonSchema)]
struct Receipt {
    #[serde(flatten)]
    trigger: TriggerRecord,
    /// Absent unless the call waited.
    verdict: Option<Verdict>,
}

type Answer = Result<(StatusCode, Json<Receipt>), Error>;

async fn report(
    State(api): State<Arc<Api>>,
    Query(Waiting { wait }): Query<Waiting>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    let key = headers.get("idempotency-key").map(|key| key.to_str()).transpose();
    let key = key.map_err(|_| Error::BadRequest("an Idempotency-Key is ASCII text".into()))?;
    let call = Call {
        source: Source::Http,
        key: key.filter(|key| !key.is_empty()).map(String::from),
        wait,
    };
    call.answer(api, read_object(&body)?).await
}

/// What Flagger posts to a webhook.
#[derive(Deserialize, JsonSchema)]
struct FlaggerCall {
    name: String,
    namespace: String,
    #[serde(default)]
    checksum: String,
    /// `component` (the default is the canary's name) and `system`.
    #[serde(default)]
    metadata: HashMap<String, String>,
}

async fn flagger(State(api): State<Arc<Api>>, body: Bytes) -> Answer {
    let FlaggerCall { name, namespace, checksum, mut metadata } = read_object(&body)?;
    let component = metadata.remove("component").unwrap_or_else(|| name.clone());
    let key = (!checksum.is_empty()).then(|| format!("{namespace}/{name}/{component}/{checksum}"));
    let report = Report {
        system: metadata.remove("system"),
        changed: vec![component],
        by: Some(format!("{namespace}/{name}")),
        ..Report::default()
    };
    Call { source: Source::Flagger, key, wait: true }.answer(api, report).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ArgoCall {
    component: String,
    /// The hash of the canary's pod template. Calls about one revision share a run that goes on.
    revision: String,
    system: Option<String>,
}

async fn argo(State(api): State<Arc<Api>>, Query(call): Query<ArgoCall>) -> Answer {
    let ArgoCall { component, revision, system } = call;
    let key = (!revision.is_empty()).then(|| format!("{component}/{revision}"));
    let report = Report { system, changed: vec![component], ..Report::default() };
    Call { source: Source::Argo, key, wait: true }.answer(api, report).await
}

struct Call {
    source: Source,
    key: Option<String>,
    wait: bool,
}

impl Call {
    /// A call that waits gets a 2xx only for a pass: Flagger takes even 202 as leave to go on, and
    /// Argo Rollouts takes any 2xx so if its metric has no condition.
    async fn answer(self, api: Arc<Api>, report: Report) -> Answer {
        let (wait, is_canary) = (self.wait, self.source != Source::Http);
        let request = self.request(&api, report)?;
        let wanted = request.versions.clone();
        // In a task of its own, so that a caller who hangs up cannot free the key too early.
        let queueing = tokio::spawn(enqueue(api.clone(), request, is_canary));
        let mut trigger = queueing.await??;
        while wait && trigger.fate == Fate::Waiting {
            trigger = api.triggers.inbox().await_fate(trigger.id, KEY_LIFE).await?;
        }
        let mut verdict = None;
        if let Some(run) = trigger.run.filter(|_| wait) {
            let run = api.scheduler.ended_run(run).await?;
            verdict = run.verdict;
            if is_canary {
                api.triggers.canary_verdicts.mark_read(trigger.id);
            }
            trigger.note = trigger.note.or(run.reason);
            if let Some(why) = run.trigger.and_then(|merged| merged.supersedes(&wanted)) {
                (verdict, trigger.note) = (Some(Verdict::Inconc), Some(why));
            }
        }
        let status = match verdict {
            _ if trigger.fate == Fate::Unmatched => StatusCode::UNPROCESSABLE_ENTITY,
            _ if !wait => StatusCode::ACCEPTED,
            Some(Verdict::Pass) => StatusCode::OK,
            _ => StatusCode::PRECONDITION_FAILED,
        };
        Ok((status, Json(Receipt { trigger, verdict })))
    }

    fn request(self, api: &Api, report: Report) -> Result<QueuedTrigger, Error> {
        let Report { system, changed, versions, by } = report;
        let mut texts = system.iter().chain(&changed).chain(versions.values());
        if texts.any(|text| text.len() > LONGEST_TEXT) {
            return Err(Error::BadRequest(format!(
                "a name or version has up to {LONGEST_TEXT} bytes"
            )));
        }
        if let Some(name) = versions.keys().find(|name| !changed.contains(name)) {
            return Err(Error::BadRequest(format!(
                "`{name}` has a version, but is not under `changed`"
            )));
        }
        let applied = find_system(api, system.as_deref());
        let name = applied
            .as_ref()
            .map_or(system.as_deref().unwrap_or_default(), |found| &found.system.name);
        let mut request = QueuedTrigger::new(name, self.source, by);
        let is_canary = self.source != Source::Http;
        let what = |name: &String| match versions.get(name) {
            _ if is_canary => "it has a canary".into(),
            Some(version) => format!("reported as changed to version {version}"),
            None => "reported as changed".to_owned(),
        };
        request.record.changes = changed.iter().map(|name| Change::new(name, what(name))).collect();
        request
            .record
            .changes
            .extend(changed.is_empty().then(|| Change::new("everything", "asked for")));
        let check = |applied: Arc<Applied>| {
            check_components(&applied.system, &changed, is_canary)?;
            check_versions(&applied.system, &versions)
        };
        match applied.and_then(check) {
            // The key stays unused, so that the same call succeeds once the file is mended.
            Err(note) => {
                (request.record.fate, request.record.note) =
                    (Fate::Unmatched, Some(note.to_string()))
            }
            Ok(()) => {
                let key = self.key.map(|key| format!("{} {key}", self.source));
                request.key = key.map(|key| insitu_state::content_hash(key.as_bytes()));
            }
        }
        request.selection.everything = changed.is_empty();
        (request.selection.changed, request.versions) = (changed, versions);
        Ok(request)
    }
}

async fn enqueue(
    api: Arc<Api>,
    request: QueuedTrigger,
    is_canary: bool,
) -> Result<TriggerRecord, Error> {
    let Api { triggers, scheduler, .. } = &*api;
    let is_shared = |earlier: TriggerRecord| async move {
        if is_canary {
            return triggers.canary_verdicts.is_shared(scheduler, &earlier).await;
        }
        Duration::from_millis(insitu_state::now_ms().saturating_sub(earlier.at)) < KEY_LIFE
    };
    triggers.inbox().enqueue_once(request, is_shared).await
}

fn find_system(api: &Api, name: Option<&str>) -> Result<Arc<Applied>, Error> {
    if let Some(applied) = name.and_then(|name| api.triggers.inbox().applied(name)) {
        return Ok(applied);
    }
    let all = api.triggers.inbox().applied_systems();
    let names = all.iter().map(|applied| applied.system.name.as_str());
    match (name, &all[..]) {
        (_, []) => Err(Error::NotFound(
            "the coordinator has no system; send it one with `insitu apply`".into(),
        )),
        (None, [only]) => Ok(only.clone()),
        (None, _) => Err(Error::BadRequest(format!("`system` is needed; {}", suggest("", names)))),
        (Some(name), _) => {
            Err(Error::BadRequest(format!("no system is named `{name}`; {}", suggest(name, names))))
        }
    }
}

fn check_components(system: &System, names: &[String], is_canary: bool) -> Result<(), Error> {
    names.iter().try_for_each(|name| match system.components.get(name) {
        None => {
            let remedy = suggest(name, system.components.keys().map(String::as_str));
            Err(Error::BadRequest(format!("no component is named `{name}`; {remedy}")))
        }
        Some(component) if is_canary && component.canary.is_none() => Err(Error::BadRequest(
            format!("{name} has no `canary` address, and testing its primary would prove nothing"),
        )),
        Some(_) => Ok(()),
    })
}

fn check_versions(system: &System, versions: &IndexMap<String, String>) -> Result<(), Error> {
    let tells_none = |name: &&String| {
        system.components.get(*name).is_some_and(|component| component.watch.version.is_none())
    };
    match versions.keys().find(tells_none) {
        Some(name) => Err(Error::BadRequest(format!(
            "{name} has no `watch.version`, so its version cannot be awaited"
        ))),
        None => Ok(()),
    }
}
