//! The error of everything that parses or checks one value.

use std::fmt;

/// Why a value is rejected, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Invalid {
    pub cause: String,
    pub remedy: String,
}

/// An [`Invalid`] from two format strings: the cause and the remedy.
#[macro_export]
macro_rules! invalid {
    ($cause:literal, $remedy:literal $(,)?) => {
        $crate::Invalid { cause: format!($cause), remedy: format!($remedy) }
    };
}

impl Invalid {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// Recovers an `Invalid` that serde passes on as `impl Display`. `None` for any other message.
    pub fn recover(message: &impl fmt::Display) -> Option<Self> {
        let (cause, remedy) = (format!("{message:#}"), format!("{message:+}"));
        (cause != remedy).then_some(Self { cause, remedy })
    }
}

/// `{:#}` gives the cause alone, and `{:+}` the remedy alone.
impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (f.alternate(), f.sign_plus()) {
            (true, _) => f.write_str(&self.cause),
            (_, true) => f.write_str(&self.remedy),
            _ => write!(f, "{}; {}", self.cause, self.remedy),
        }
    }
}
