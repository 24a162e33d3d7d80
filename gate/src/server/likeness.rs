//! Whether an untagged write has the values of a test's unmarked one. That never stops a request.

use std::collections::HashSet;

use insitu_model::WriteValues;

/// So much of a request's target and body is compared.
pub const MAX_COMPARED: usize = 64 << 10;

/// The runs of ASCII letters and digits in a request.
pub struct Words(HashSet<Box<[u8]>>);

impl Words {
    pub fn of(request: &[u8]) -> Self {
        let decoded: Vec<_> = percent_encoding::percent_decode(request).collect();
        let words = decoded.split(|byte| !byte.is_ascii_alphanumeric());
        Self(words.filter(|word| !word.is_empty()).map(Box::from).collect())
    }

    pub fn include(&self, WriteValues(values): &WriteValues) -> bool {
        values.iter().all(|value| self.0.contains(value.as_bytes()))
    }
}
