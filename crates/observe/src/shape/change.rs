//! The fields that were lost, or have another type.

use insitu_model::Mismatch;

use super::{ANY_KEY, ELEMENTS, NULL, OBJECT, Shape, TYPES};
use crate::statistics::{Count, Threshold};

/// From this share on, something counts as always so.
const ALWAYS: f64 = 0.98;
/// One replica of ten may have the change.
const LEAST_SHARE: f64 = 0.08;
/// An optional field counts as lost only if it came and went so often.
const LEAST_CHANGES: u64 = 10;

struct Search {
    threshold: Threshold,
    found: Vec<Mismatch>,
}

impl Shape {
    /// `chance` is that of a false alarm, for all fields together. Each subject reads as a clause.
    pub fn changes_since(&self, before: &Self, chance: f64) -> Vec<Mismatch> {
        let chance = chance / before.places() as f64;
        let threshold = Threshold { chance, least: LEAST_SHARE, grave: 1.0 };
        let mut search = Search { threshold, found: Vec::new() };
        search.compare("$", before, self);
        search.found
    }

    fn places(&self) -> usize {
        1 + self.fields.values().map(Self::places).sum::<usize>()
    }

    /// The values of one reply are alike, so together they weigh as one.
    fn weighed(&self, share: f64) -> Count {
        Count::with_share(share, self.replies as f64)
    }

    fn type_share(&self, is_meant: impl Fn(usize) -> bool) -> f64 {
        let meant = self.types.iter().enumerate().filter(|&(kind, _)| is_meant(kind));
        meant.map(|(_, &count)| count as f64).sum::<f64>() / self.values().max(1.0)
    }

    fn describe_types(&self) -> String {
        let seen = (0..TYPES.len()).filter(|&kind| self.types[kind] > 0);
        let each = seen.map(|kind| match self.type_share(|other| other == kind) {
            1.0.. => TYPES[kind].into(),
            share => format!("{} ({:.0}%)", TYPES[kind], share * 100.0),
        });
        format!("{} in {} replies", each.collect::<Vec<_>>().join(", "), self.replies)
    }

    fn describe_presence(&self, key: &str) -> String {
        format!("present in {:.0}% of {} replies", self.presence(key) * 100.0, self.replies)
    }
}

impl Search {
    fn compare(&mut self, path: &str, before: &Shape, now: &Shape) {
        if self.is_retyped(path, before, now) {
            let (expected, actual) = (before.describe_types(), now.describe_types());
            let subject = format!("{path} has another type");
            self.found.push(Mismatch { subject, expected, actual });
            return;
        }
        for (key, field) in &before.fields {
            let inner =
                if key == ELEMENTS { format!("{path}[*]") } else { format!("{path}.{key}") };
            if key == ANY_KEY && before.named().next().is_none() {
                self.compare(&inner, field, &now.members());
            } else if key != ANY_KEY && key != ELEMENTS && self.is_lost(key, before, now) {
                let (expected, actual) =
                    (before.describe_presence(key), now.describe_presence(key));
                self.found.push(Mismatch { subject: format!("{inner} is lost"), expected, actual });
            } else if let Some(new) = now.fields.get(key) {
                self.compare(&inner, field, new);
            }
        }
    }

    fn is_retyped(&self, path: &str, before: &Shape, now: &Shape) -> bool {
        let rises = |is_meant: &dyn Fn(usize) -> bool| {
            let [now, before] = [now, before].map(|it| it.weighed(it.type_share(is_meant)));
            self.threshold.is_passed(now, before)
        };
        let [null_before, null_now] = [before, now].map(|it| it.type_share(|kind| kind == NULL));
        let is_new = |kind| kind != NULL && before.types[kind] == 0;
        // Whether a value is null depends on the data, and the members of a map may be of any type.
        !path.ends_with(ANY_KEY) && null_before <= 0.9 && rises(&is_new)
            || null_before <= 1.0 - ALWAYS && null_now >= ALWAYS && rises(&|kind| kind == NULL)
    }

    fn is_lost(&self, key: &str, before: &Shape, now: &Shape) -> bool {
        let absence = |it: &Shape| {
            let objects = it.replies.min(it.types[OBJECT]);
            Count::with_share(1.0 - it.presence(key), objects as f64)
        };
        let came_and_went = before.fields.get(key).is_some_and(|it| it.changes >= LEAST_CHANGES);
        !now.is_partial
            && (before.presence(key) >= ALWAYS || came_and_went && !now.fields.contains_key(key))
            && self.threshold.is_passed(absence(now), absence(before))
    }
}
