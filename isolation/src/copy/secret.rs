//! The secrets in a copy's settings.

use std::{env, fs::File, io::Read};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const LARGEST: u64 = 64 << 10;
/// Shorter parts of a secret would turn up by chance.
const SHORTEST_PART: usize = 4;
const RESERVED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The agent's variable `name`, or the content of the file that `name_FILE` names.
pub(super) fn read(name: &str) -> Result<String, String> {
    if ["INSITU_TOKEN", "INSITU_DATABASE"].iter().any(|own| name.starts_with(own)) {
        return Err(format!("{name} is insitu's own, so no copy may read it"));
    }
    let given = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(value) = given(name) {
        return Ok(value);
    }
    let path = given(&format!("{name}_FILE")).ok_or_else(|| {
        format!("the secret {name} is missing; set {name} or {name}_FILE for this node's agent")
    })?;
    let mut text = String::new();
    match File::open(&path).and_then(|file| file.take(LARGEST + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 <= LARGEST => Ok(text.trim_end_matches(['\r', '\n']).into()),
        Ok(_) => Err(format!("the secret {name} in {path} is larger than 64 KiB")),
        Err(error) => Err(format!("cannot read the secret {name} from {path}: {error}")),
    }
}

/// Hides the secret as it is, quoted, percent-encoded, within base64, and line by line.
pub(super) fn mask(text: String, secret: &str) -> String {
    let escaped = [
        secret.escape_debug().to_string(),
        utf8_percent_encode(secret, RESERVED_IN_URLS).to_string(),
    ];
    // Base64 spells the same bytes in three ways, depending on how many come before them.
    let in_base64 = (0..3).filter_map(|skip| {
        let (groups, _) = secret.as_bytes().get(skip..)?.as_chunks::<3>();
        Some(BASE64_STANDARD_NO_PAD.encode(groups.as_flattened()))
    });
    let parts = in_base64.chain(secret.lines().map(String::from));
    let whole = [secret.to_owned()].into_iter().chain(escaped).filter(|form| !form.is_empty());
    let forms = whole.chain(parts.filter(|part| part.len() >= SHORTEST_PART));
    forms.fold(text, |text, form| text.replace(&form, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoded_secrets_are_masked() {
        let secret = "p@ss \"word\"-42";
        assert_eq!(mask("a p%40ss%20%22word%22-42 b".into(), secret), "a *** b");
        assert_eq!(mask(format!("{secret:?}"), secret), "\"***\"");
        for user in ["", "u:", "use:"] {
            let masked = mask(BASE64_STANDARD_NO_PAD.encode(format!("{user}{secret}")), secret);
            assert!(masked.contains("***") && masked.len() <= 11, "{masked}");
        }
    }

    #[test]
    fn the_agents_own_credentials_are_refused() {
        assert!(read("INSITU_TOKEN").unwrap_err().contains("insitu's own"));
    }
}
