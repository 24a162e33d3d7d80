//! Header and trailer fields, in their order and with their names as they were written.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::tag::members;

#[derive(Clone, Default)]
pub struct Fields {
    text: Vec<u8>,
    /// Where each name starts, where its value starts, and where that ends.
    spans: Vec<[usize; 3]>,
}

impl Fields {
    pub fn with_capacity(fields: usize, bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes), spans: Vec::with_capacity(fields) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.spans
            .iter()
            .map(|&[name, value, end]| (&self.text[name..value], &self.text[value..end]))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.iter().filter(move |(other, _)| is(other, name)).map(|(_, value)| value)
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find(|(other, _)| is(other, name)).map(|(_, value)| value)
    }

    /// Whether a comma-separated field has this member.
    pub fn lists(&self, name: &str, member: &str) -> bool {
        self.all(name).flat_map(members).any(|other| is(other, member))
    }

    pub fn push(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, start) = (name.as_ref(), self.text.len());
        self.text.extend_from_slice(name);
        self.text.extend_from_slice(value.as_ref());
        self.spans.push([start, start + name.len(), self.text.len()]);
    }

    /// Replaces all fields of this name with one, spelled as the first was.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let first = self.iter().find(|(other, _)| is(other, name));
        let spelling = first.map_or(name.as_bytes(), |(spelling, _)| spelling).to_vec();
        self.remove(name);
        self.push(spelling, value);
    }

    pub fn remove(&mut self, name: &str) {
        self.remove_if(|other| is(other, name));
    }

    /// Returns whether any name matched.
    pub fn remove_if(&mut self, matches: impl Fn(&[u8]) -> bool) -> bool {
        let before = self.spans.len();
        self.spans.retain(|&[name, value, _]| !matches(&self.text[name..value]));
        self.spans.len() < before
    }

    pub fn to_map(&self) -> Result<HeaderMap, http::Error> {
        let mut map = HeaderMap::try_with_capacity(self.spans.len())?;
        for (name, value) in self.iter() {
            map.try_append(HeaderName::from_bytes(name)?, HeaderValue::from_bytes(value)?)?;
        }
        Ok(map)
    }

    pub fn extend(&mut self, map: &HeaderMap) {
        map.iter().for_each(|(name, value)| self.push(name, value));
    }
}

impl From<&HeaderMap> for Fields {
    fn from(map: &HeaderMap) -> Self {
        let mut fields = Self::with_capacity(map.len(), 32 * map.len());
        fields.extend(map);
        fields
    }
}

/// Compares without regard to case.
#[inline]
pub fn is(text: &[u8], word: &str) -> bool {
    text.eq_ignore_ascii_case(word.as_bytes())
}

#[inline]
pub fn is_any(text: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| is(text, word))
}
