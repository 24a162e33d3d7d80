//! Follows a changed ConfigMap or Secret into the containers that use it.
//!
//! A variable or a `subPath` mount changes only when its container starts. A volume is updated at
//! the kubelet's next sync, of which the API shows nothing. A program may still read it only once.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Condition, Obstacle};

/// A ConfigMap or Secret as one workload uses it. Times are in seconds since 1970.
pub(crate) struct Setting {
    /// Such as `ConfigMap stock`.
    pub name: String,
    pub digest: String,
    /// Of the keys that containers take only when they start.
    pub start_digest: String,
    pub written_at: Option<i64>,
    /// How long the kubelet may take to update it, if it is in a volume.
    pub sync_seconds: Option<i64>,
    pub readers: Vec<Reader>,
}

pub(crate) struct Reader {
    /// Differs for each start of each container.
    pub id: String,
    pub has_started: bool,
    pub started_at: Option<i64>,
    pub takes_at_start: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Propagation {
    /// The last digest that reached a container.
    pub delivered: String,
    digest: String,
    start_digest: String,
    written_at: Option<i64>,
    /// The readers that started before the last change.
    earlier: BTreeSet<String>,
    /// By reader, the start digest that it has, where that is not the present one.
    outdated: BTreeMap<String, String>,
    synced_at: Option<i64>,
    /// No container has started since the last change.
    awaits_start: bool,
}

impl Propagation {
    /// What the pods have at first sight is the baseline.
    pub fn new(setting: &Setting) -> Self {
        Self {
            delivered: setting.digest.clone(),
            digest: setting.digest.clone(),
            start_digest: setting.start_digest.clone(),
            written_at: setting.written_at,
            ..Self::default()
        }
    }

    /// Returns whether a container has now started with data that so far only a volume had.
    pub fn advance(&mut self, setting: &Setting, now: i64) -> bool {
        let is_changed = setting.digest != self.digest;
        if is_changed {
            self.begin(setting, now);
        }
        self.start_digest.clone_from(&setting.start_digest);
        self.written_at = setting.written_at;
        let present: BTreeSet<_> = setting.readers.iter().map(|reader| &reader.id).collect();
        self.earlier.retain(|id| present.contains(id));
        self.outdated.retain(|id, has| present.contains(id) && *has != setting.start_digest);
        self.synced_at = self.synced_at.filter(|&at| now < at && !self.earlier.is_empty());

        let has_started = present.len() > self.earlier.len();
        let was_delivered = self.delivered == self.digest;
        if has_started || self.outdated.is_empty() && self.synced_at.is_none() {
            self.delivered.clone_from(&self.digest);
        } else if is_changed && !was_delivered {
            tracing::info!("{} changed, and is retested when a pod has it", setting.name);
        }
        let is_first_start = self.awaits_start && has_started;
        self.awaits_start &= !has_started;
        if !self.awaits_start && self.synced_at.is_none() {
            self.earlier.clear();
        }
        is_first_start && was_delivered
    }

    fn begin(&mut self, setting: &Setting, now: i64) {
        // The change may date from a time when nobody watched. Removing a key leaves no time.
        let changed_at = setting.written_at.filter(|&at| Some(at) > self.written_at);
        let is_later = |it: &Reader| it.started_at.zip(changed_at).is_some_and(|(a, b)| a > b);
        let earlier = || setting.readers.iter().filter(|it| it.has_started && !is_later(it));
        for reader in earlier().filter(|reader| reader.takes_at_start) {
            self.outdated.entry(reader.id.clone()).or_insert_with(|| self.start_digest.clone());
        }
        self.earlier = earlier().map(|reader| reader.id.clone()).collect();
        self.synced_at = setting.sync_seconds.map(|seconds| now.saturating_add(seconds));
        let is_needed = self.synced_at.is_some() || setting.start_digest != self.start_digest;
        self.awaits_start = is_needed && setting.digest != self.delivered;
        self.digest.clone_from(&setting.digest);
    }

    pub fn obstacle(&self, name: &str) -> Option<Obstacle> {
        if !self.outdated.is_empty() {
            let count = self.outdated.len();
            return Some(Obstacle::pending(format!(
                "{count} of its containers started before {name} changed, and get it only by a restart"
            )));
        }
        let why = format!("the kubelet may not yet have put the changed {name} into every volume");
        self.synced_at.map(|_| Obstacle { pod: None, why, condition: Condition::Syncing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `data` is what a variable has, then what no variable has. Each reader is a letter.
    fn setting(data: &str, readers: &str, sync_seconds: Option<i64>) -> Setting {
        let takes_at_start = sync_seconds.is_none();
        let reader = |id: char| Reader {
            id: id.into(),
            has_started: true,
            started_at: Some(5),
            takes_at_start,
        };
        Setting {
            name: "it".into(),
            digest: data.into(),
            start_digest: data[..usize::from(takes_at_start)].into(),
            written_at: Some(1),
            sync_seconds,
            readers: readers.chars().map(reader).collect(),
        }
    }

    /// After each step, a second apart: what is delivered, `!` for a first start, `?` for an obstacle.
    fn follow(steps: &[(&str, &str)], sync_seconds: Option<i64>) -> String {
        let mut it = Propagation::new(&setting("1", "ab", sync_seconds));
        let step = |(now, (data, readers)): (i64, &(&str, &str))| {
            let start =
                if it.advance(&setting(data, readers, sync_seconds), now) { "!" } else { "" };
            format!("{}{start}{}", it.delivered, it.obstacle("it").map_or("", |_| "?"))
        };
        Vec::from_iter((0..).zip(steps).map(step)).join(" ")
    }

    #[test]
    fn a_variable_arrives_with_the_first_restart_and_is_everywhere_after_the_last() {
        assert_eq!(
            follow(&[("2", "ab"), ("2", "ab"), ("2", "ac"), ("2", "cd")], None),
            "1? 1? 2? 2"
        );
        // A change that is taken back, and one of a key that no variable has.
        assert_eq!(follow(&[("2", "ab"), ("1", "ab"), ("1", "ac")], None), "1? 1 1");
        assert_eq!(follow(&[("1x", "ab"), ("1x", "ac")], None), "1x 1x");
    }

    #[test]
    fn a_volume_arrives_after_the_sync_and_again_with_the_first_restart() {
        let steps = [("2", "ab"), ("2", "ab"), ("2", "ab"), ("2", "ac"), ("2", "cd")];
        assert_eq!(follow(&steps, Some(2)), "1? 1? 2 2! 2");
        assert_eq!(follow(&[("2", "ab"), ("2", "ac"), ("2", "cd")], Some(99)), "1? 2? 2");
    }

    #[test]
    fn a_container_that_started_after_an_unwatched_change_has_it() {
        for (written_at, delivered) in [(4, "2"), (5, "1")] {
            let mut it = Propagation::new(&setting("1", "ab", None));
            it.advance(&Setting { written_at: Some(written_at), ..setting("2", "cd", None) }, 9);
            assert_eq!(it.delivered, delivered);
        }
    }
}
