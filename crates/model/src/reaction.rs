//! When changes are retested, and what follows the verdict.

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Checker, Definition, Invalid, Period, Template, Verdict, step::Shorthand};

const MERGE_WINDOW: Duration = Duration::from_secs(2);
const READY_WITHIN: Duration = Duration::from_secs(60);
const MIN_SCHEDULE: Period = Period::from_millis(1000);
const MAX_WEBHOOKS: usize = 20;

/// Where the verdict of a triggered run is posted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// It may be, or hold, `{{ secret.NAME }}`, which the coordinator reads.
    pub url: Template,
    #[serde(default)]
    pub headers: IndexMap<String, Template>,
    /// The verdicts to post. The default is all.
    #[serde(default)]
    pub on: Vec<Verdict>,
}

impl Shorthand for Webhook {
    fn expand(url: Template) -> Result<Self, Invalid> {
        Ok(Self { url, headers: IndexMap::new(), on: Vec::new() })
    }
}

/// A command that the coordinator runs when the retest of a change fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnFail {
    #[serde(deserialize_with = "crate::step::command")]
    pub command: Vec<String>,
    /// For each attempt.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// Where it runs, if the coordinator has that folder. The default is the file's folder.
    #[serde(default)]
    pub folder: PathBuf,
}

fn default_timeout() -> Period {
    Period::from_millis(300_000)
}

impl Definition {
    pub fn merge_window(&self) -> Duration {
        self.merge_window.map_or(MERGE_WINDOW, |period| *period)
    }

    pub fn ready_within(&self) -> Duration {
        self.ready_within.map_or(READY_WITHIN, |period| *period)
    }
}

pub(crate) fn validate(system: &Definition, checker: &mut Checker) {
    if system.schedule.is_some_and(|every| every < MIN_SCHEDULE) {
        checker.report_at("schedule", "tests would never rest", "use 1s or more");
    }
    if system.notify.len() > MAX_WEBHOOKS {
        checker.report_at("notify", format!("there are more than {MAX_WEBHOOKS}"), "use fewer");
    }
    checker.each("notify", &system.notify, |webhook, checker| webhook.validate(checker));
    let Some(on_fail) = &system.on_fail else { return };
    checker.within("on_fail", |checker| {
        if on_fail.command.is_empty() {
            checker.report_at("command", "it names no program", "write [program, argument, …]");
        }
        if on_fail.command.iter().any(|word| word.contains("{{") && word.contains("secret.")) {
            let remedy = "have the program read it from the coordinator's environment";
            checker.report_at("command", "others can see a command's arguments", remedy);
        }
    });
}

impl Webhook {
    fn validate(&self, checker: &mut Checker) {
        let templates = std::iter::once(&self.url).chain(self.headers.values());
        if let Some(name) =
            templates.flat_map(Template::variables).find(|name| !name.starts_with("secret."))
        {
            checker.report(format!("`{name}` has no value here"), "use {{ secret.NAME }}");
        }
        let whole = self.url.render(|_| Err(())).map(|url| url::Url::parse(&url));
        if whole.is_ok_and(|url| !url.is_ok_and(|url| matches!(url.scheme(), "http" | "https"))) {
            checker.report("this is not an http or https URL", "write one like https://host/path");
        }
        if let Some(name) =
            self.headers.keys().find(|name| name.parse::<http::HeaderName>().is_err())
        {
            checker.report_at("headers", format!("{name:?} cannot name a header"), "correct it");
        }
    }
}
