//! The part of a shape that is stored. A key that may be a value is left out.

use super::{ANY_KEY, ELEMENTS, NULL, OBJECT, Shape};

const MAX_PLACES: usize = 1000;
/// A field that is rarer is no evidence, and may well be somebody's name.
const LEAST_REPLIES: u64 = 10;
const LEAST_PRESENCE: f64 = 0.1;
/// So many rare keys of one type, or so many keys that are all of one type, are those of a map.
const RARE_ALIKE: usize = 4;
const MANY_ALIKE: usize = 24;
/// The same for keys that differ only in a number, or whose objects have the same fields.
const VERY_ALIKE: usize = 3;

fn stem(key: &str) -> Option<&str> {
    key.find(|c: char| c.is_ascii_digit()).map(|number| &key[..number])
}

impl Shape {
    pub fn outline(&self) -> Self {
        self.outline_within(&mut { MAX_PLACES })
    }

    fn outline_within(&self, room: &mut usize) -> Self {
        let members = self.is_map().then(|| self.members());
        let kept = self.fields.iter().filter(|(key, _)| match key.as_str() {
            ELEMENTS => true,
            ANY_KEY => members.is_none(),
            key => members.is_none() && self.is_field(key),
        });
        let mut kept: Vec<_> = kept.map(|(key, field)| (key.as_str(), field)).collect();
        kept.extend(members.iter().map(|members| (ANY_KEY, members)));
        kept.retain(|(_, field)| field.replies >= LEAST_REPLIES);
        kept.truncate(*room);
        *room -= kept.len();
        let fields = kept.into_iter().map(|(key, it)| (key.into(), it.outline_within(room)));
        Self { fields: fields.collect(), latest: Default::default(), ..*self }
    }

    fn usual_type(&self) -> usize {
        let seen = self.types.iter().enumerate().skip(1).filter(|(_, count)| **count > 0);
        seen.max_by_key(|(_, count)| **count).map_or(NULL, |(kind, _)| kind)
    }

    fn is_map(&self) -> bool {
        let Some((_, first)) = self.named().next() else { return false };
        let (kind, count) = (first.usual_type(), self.named().count());
        let has_same_fields = |it: &Self| {
            kind == OBJECT && !it.fields.is_empty() && it.fields.keys().eq(first.fields.keys())
        };
        self.named().all(|(_, field)| field.usual_type() == kind)
            && (count >= MANY_ALIKE
                || self.is_partial
                || self.named().all(|(key, _)| self.presence(key) < 0.9)
                || self.fields.get(ANY_KEY).is_some_and(|others| others.usual_type() == kind)
                || count >= VERY_ALIKE && self.named().all(|(_, field)| has_same_fields(field))
                || self.named().all(|(key, _)| self.is_numbered(key)))
    }

    fn is_numbered(&self, key: &str) -> bool {
        stem(key).is_some()
            && self.named().filter(|(other, _)| stem(other) == stem(key)).count() >= VERY_ALIKE
    }

    fn is_field(&self, key: &str) -> bool {
        let kind = self.fields.get(key).map(Self::usual_type);
        let is_rare = |key| self.presence(key) < 0.5;
        let rare_alike = || {
            self.named().filter(|(key, it)| is_rare(key) && Some(it.usual_type()) == kind).count()
        };
        self.presence(key) >= LEAST_PRESENCE
            && !self.is_numbered(key)
            && !(is_rare(key) && rare_alike() >= RARE_ALIKE)
    }
}
