//! Reads secrets on the node, and keeps them out of everything that is reported.

use std::{
    borrow::Cow,
    collections::HashMap,
    fs::File,
    io::{self, Read},
    ops::Range,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use regex::{Regex, RegexBuilder, escape};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

const MASK: &str = "***";
const MAX_SECRET_BYTES: u64 = 64 << 10;
/// Longer secrets are looked for in pieces, which keeps each pattern small.
const PIECE_CHARS: usize = 64;
/// Shorter pieces of a longer secret would turn up by chance.
const MIN_PIECE_CHARS: usize = 4;
/// With more pieces than this, looking for each would take too long, so all text is masked.
const MAX_PIECES: usize = 2000;
/// insitu's own variables, and so all that hold its credentials, start like this.
const RESERVED_PREFIX: &str = "INSITU_";

/// The names and files that this process may read. Unset means all.
static ALLOWED: OnceLock<Vec<String>> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("{0} is insitu's own, so no test or copy may read it")]
    Reserved(String),
    #[error("{0} is not among the --allow-secrets of the agent or coordinator that would read it")]
    NotAllowed(String),
    #[error(
        "the secret {0} is missing on this node; set {0} or {0}_FILE in its agent's environment"
    )]
    Missing(String),
    #[error("cannot read the secret {name} from {file}: {source}")]
    Unreadable { name: String, file: String, source: io::Error },
}

/// The secrets that have been read so far.
#[derive(Default)]
pub struct Secrets {
    named: Mutex<HashMap<String, String>>,
    /// Each piece of a secret, with a pattern for its spellings that is made when first needed.
    pieces: Mutex<HashMap<String, OnceLock<Option<Regex>>>>,
}

impl Secrets {
    /// From now on this process reads only these. A second call changes nothing.
    pub fn allow_only(names: Vec<String>) {
        ALLOWED.get_or_init(|| names);
    }

    pub fn allow_list() -> Option<&'static [String]> {
        ALLOWED.get().map(Vec::as_slice)
    }

    /// Takes a secret's name, or the path of a key that is on this node.
    pub fn permit(name: &str) -> Result<(), SecretError> {
        match ALLOWED.get() {
            Some(allowed) if !allowed.iter().any(|listed| listed == name) => {
                Err(SecretError::NotAllowed(name.into()))
            }
            _ => Ok(()),
        }
    }

    /// The agent's variable `name`, or the content of the file that `name_FILE` names.
    pub fn get(&self, name: &str, environment: Environment<'_>) -> Result<String, SecretError> {
        if let Some(known) = lock(&self.named).get(name) {
            return Ok(known.clone());
        }
        if name.starts_with(RESERVED_PREFIX) {
            return Err(SecretError::Reserved(name.into()));
        }
        Self::permit(name)?;
        let given = |name: &str| environment(name).filter(|value| !value.is_empty());
        let value = match (given(name), given(&format!("{name}_FILE"))) {
            (Some(value), _) => value,
            (None, Some(file)) => read(&file).map_err(|source| SecretError::Unreadable {
                name: name.into(),
                file,
                source,
            })?,
            (None, None) => return Err(SecretError::Missing(name.into())),
        };
        self.hide(&value);
        lock(&self.named).insert(name.into(), value.clone());
        Ok(value)
    }

    /// Masks this value from now on.
    pub fn hide(&self, secret: &str) {
        let mut pieces = lock(&self.pieces);
        let lines: Vec<_> = secret.lines().map(str::trim).collect();
        let long_lines = lines.iter().copied().filter(|line| line.len() >= MIN_PIECE_CHARS);
        for text in std::iter::once(secret).chain(long_lines) {
            let chars: Vec<char> = text.chars().collect();
            // Pieces overlap, so that base64, which loses a little at each end, is covered too.
            for start in (0..chars.len()).step_by(PIECE_CHARS - 8) {
                if pieces.len() > MAX_PIECES {
                    return;
                }
                let piece = chars.iter().skip(start.min(chars.len().saturating_sub(PIECE_CHARS)));
                pieces.entry(piece.take(PIECE_CHARS).collect()).or_default();
            }
        }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let pieces = lock(&self.pieces);
        if pieces.len() > MAX_PIECES {
            return MASK.into();
        }
        let mut found: Vec<Range<usize>> = Vec::new();
        for (piece, pattern) in pieces.iter() {
            match pattern.get_or_init(|| spellings(piece)) {
                Some(pattern) => found.extend(pattern.find_iter(text).map(|at| at.range())),
                None => return MASK.into(),
            }
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable_by_key(|range| range.start);
        let (mut masked, mut end) = (String::new(), None);
        for range in found {
            if end.is_none_or(|end| range.start > end) {
                masked.extend([text.get(end.unwrap_or(0)..range.start).unwrap_or_default(), MASK]);
            }
            end = end.max(Some(range.end));
        }
        (masked + text.get(end.unwrap_or(0)..).unwrap_or_default()).into()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read(file: &str) -> io::Result<String> {
    let mut text = String::new();
    let length = File::open(file)?.take(MAX_SECRET_BYTES + 1).read_to_string(&mut text)?;
    match text.trim_end_matches(['\r', '\n']) {
        _ if length as u64 > MAX_SECRET_BYTES => Err(io::Error::other("it is larger than 64 KiB")),
        "" => Err(io::Error::other("it is empty")),
        secret => Ok(secret.into()),
    }
}

/// Matches the text as it is, escaped in any mix of ways, in hexadecimal, or within base64.
fn spellings(text: &str) -> Option<Regex> {
    let mut forms = vec![text.chars().map(escapes).collect::<String>()];
    let encoded = (0..3).map(|shift| within_base64(text.as_bytes(), shift));
    for form in encoded.filter(|form| form.len() >= MIN_PIECE_CHARS) {
        let letters = form.chars().map(|letter| match letter {
            '+' => format!("(?:-|{})", escapes('+')),
            '/' => format!("(?:_|{})", escapes('/')),
            other => other.to_string(),
        });
        // The `base64` program breaks its lines anywhere.
        forms.push(letters.collect::<Vec<_>>().join(r"(?:\r?\n)?"));
    }
    forms.extend((text.len() >= MIN_PIECE_CHARS).then(|| format!("(?i-u:{})", hex::encode(text))));
    RegexBuilder::new(&forms.join("|")).dfa_size_limit(256 << 10).build().ok()
}

/// The ways in which URLs, JSON, XML and shells write one character.
fn escapes(c: char) -> String {
    if c.is_ascii_alphanumeric() {
        return c.into();
    }
    let code = u32::from(c);
    let percent: String = c.to_string().bytes().map(|byte| format!("%(?:25)?{byte:02x}")).collect();
    let json: String =
        c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    let named = match c {
        ' ' => r"|\+",
        '\n' => r"|\\+n",
        '\r' => r"|\\+r",
        '\t' => r"|\\+t",
        '&' => "|&amp;",
        '<' => "|&lt;",
        '>' => "|&gt;",
        '"' => "|&quot;",
        '\'' => "|&apos;",
        _ => "",
    };
    let itself = escape(&c.to_string());
    // One escaping may be laid over another, so backslashes can precede any spelling.
    format!(r"\\*(?:(?i-u:{percent}|{json}|&#0*{code};|&#x0*{code:x};){named}|{itself})")
}

/// The base64 letters that depend on `bytes` alone, when `shift` other bytes precede them.
fn within_base64(bytes: &[u8], shift: usize) -> String {
    let encoded = BASE64_STANDARD_NO_PAD.encode([&vec![0; shift], bytes].concat());
    let (first, end) = ((shift * 8).div_ceil(6), (shift + bytes.len()) * 8 / 6);
    encoded.get(first..end).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

    use super::*;

    fn masked(secret: &str, text: &str) -> String {
        let secrets = Secrets::default();
        secrets.hide(secret);
        secrets.mask(text).into()
    }

    #[test]
    fn every_escaping_is_masked() {
        for spelling in [
            "p@ss w/\"é&x",
            "p%40ss%20w%2F%22%C3%A9%26x",
            "p%40ss+w/%22%c3%a9%26x",
            r#"p@ss w\/\"\u00e9\u0026x"#,
            r#"p@ss w/\\\"é&x"#,
            "p@ss w/&quot;&#233;&amp;x",
            r"p@ss w\%2F\&quot;é&amp;x",
            &hex::encode_upper("p@ss w/\"é&x"),
        ] {
            assert_eq!(masked("p@ss w/\"é&x", &format!("a {spelling} b")), "a *** b", "{spelling}");
        }
    }

    #[test]
    fn base64_is_masked_wherever_the_secret_starts() {
        let long: String = (0..300).map(|n| format!("{n}?>")).collect();
        for secret in ["hunter2???>>>", &long] {
            for (user, engine) in ["", "u:", "us:", "use:"]
                .iter()
                .zip([BASE64_STANDARD, BASE64_URL_SAFE].iter().cycle())
            {
                let encoded = engine.encode(format!("{user}{secret}"));
                let left = masked(secret, &encoded).replace(MASK, "");
                assert!(left.len() <= (user.len() * 8).div_ceil(6) + 3, "{left}");
            }
        }
    }

    #[test]
    fn too_much_to_look_for_masks_everything() {
        let huge: String = (0..100_000).map(|n| n.to_string()).collect();
        assert_eq!(masked(&huge, "any text"), MASK);
    }

    #[test]
    fn one_line_of_a_longer_secret_is_masked_and_other_text_is_kept() {
        assert_eq!(masked("first line\nsecond line", "saw second line only"), "saw *** only");
        assert_eq!(masked("hunter2", "hunter3"), "hunter3");
        assert_eq!(masked("", "text"), "text");
    }
}
