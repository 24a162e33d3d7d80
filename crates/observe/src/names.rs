//! Tells, by spelling alone, the names in a program from the values in its data.

/// Stands for a path segment that is a value.
pub(crate) const ID: &str = "{id}";

const LONGEST_WORD: usize = 40;
const LONGEST_FIELD: usize = 64;
const WORDS_WITH_DIGITS: [&str; 12] = [
    "2fa", "a11y", "base64", "ec2", "i18n", "ipv4", "ipv6", "k8s", "oauth1", "oauth2", "s3",
    "saml2",
];
const EXTENSIONS: [&str; 14] = [
    "aspx", "atom", "css", "csv", "htm", "html", "ico", "js", "json", "jsp", "php", "rss", "txt",
    "xml",
];
const PREFIXES: [&str; 7] = ["api", "apis", "rest", "internal", "public", "admin", "app"];

/// As in `v2` and `v1beta1`.
fn is_version(word: &str) -> bool {
    let Some(number) = word.strip_prefix(['v', 'V']) else { return false };
    let is_short_number = |it: &str| it.len() <= 2 && it.bytes().all(|c| c.is_ascii_digit());
    let split = number.split_once("alpha").or(number.split_once("beta")).or(number.split_once('.'));
    let (major, minor) = split.unwrap_or((number, ""));
    !major.is_empty() && is_short_number(major) && is_short_number(minor)
}

/// Whether what follows this segment is still the top of an API.
pub(crate) fn is_prefix(word: &str) -> bool {
    PREFIXES.contains(&word) || is_version(word)
}

/// Random letters change case far more often than camel case does, and a hash may lack digits.
fn looks_random(word: &str) -> bool {
    let pairs = word.chars().zip(word.chars().skip(1));
    let humps = pairs.filter(|(one, next)| one.is_lowercase() && next.is_uppercase()).count();
    (humps >= 3 && word.matches(char::is_uppercase).count() * 3 > word.len())
        || (word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
}

pub(crate) fn without_extension(segment: &str) -> &str {
    match segment.rsplit_once('.') {
        Some((stem, extension)) if EXTENSIONS.contains(&extension) => stem,
        Some(("", hidden)) => hidden,
        _ => segment,
    }
}

/// Whether a path segment may be part of a route's name. At the top of an API, where ids are rare,
/// it may end in a short number.
pub fn is_route_word(segment: &str, is_at_top: bool) -> bool {
    let word = without_extension(segment);
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let most_digits = if is_at_top && !stem.is_empty() { 2 } else { 0 };
    is_version(word)
        || WORDS_WITH_DIGITS.contains(&word)
        || (word.len() <= LONGEST_WORD
            && word.len() - stem.len() <= most_digits
            && stem.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '-' | '_'))
            && !looks_random(word))
}

/// Whether a key of a JSON object may be the name of a field.
pub fn is_field_name(key: &str) -> bool {
    let name = key.strip_prefix(['$', '@']).unwrap_or(key);
    let mut numbers = name.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
    name.len() <= LONGEST_FIELD
        && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphabetic() || c.is_ascii_digit() || matches!(c, '-' | '_'))
        && numbers.next().is_none_or(|number| number.len() <= 3)
        && numbers.next().is_none()
        && !looks_random(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_told_from_values() {
        for word in
            ["orders", "getUserById", "v1beta1", "oauth2", "openapi.json", ".well-known", ""]
        {
            assert!(is_route_word(word, false), "{word}");
        }
        let values = "17 u7 ord-123 ann@example.org ann%40example.org john.doe 2027-01-04 10.0.0.1 \
            deadbeefcafe xKfjQpLmZaBc 6f1c2a7e-8b1d-4c6e-9a3f-0d2e5b7c9a11 +15550100";
        for value in values.split(' ') {
            assert!(!is_route_word(value, false), "{value}");
            assert!(!is_field_name(value) || ["u7", "ord-123"].contains(&value), "{value}");
        }
        for field in ["id", "_links", "@type", "createdAt", "address_line1", "sha256", "größe"] {
            assert!(is_field_name(field), "{field}");
        }
    }
}
