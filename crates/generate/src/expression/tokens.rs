//! Splits an expression into words, numbers, texts and signs.

use insitu_model::{Invalid, invalid};

const SIGNS: [&str; 16] =
    ["==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%", "(", ")", "[", "]", ","];

/// Each token as it is written, a text with its quotes.
pub fn split(text: &str) -> Result<Vec<&str>, Invalid> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
        let length = match first {
            '\'' | '"' => {
                rest[1..]
                    .find(first)
                    .ok_or_else(|| invalid!("a text is not closed", "add {first}"))?
                    + 2
            }
            _ if in_word(first) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            _ => match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
                Some(sign) => sign.len(),
                None => return Err(unexpected_character(first)),
            },
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn unexpected_character(sign: char) -> Invalid {
    let remedy = match sign {
        '=' => "compare with `==`",
        '&' => "write `and`",
        '|' => "write `or`",
        '!' => "write `not`",
        '?' | ':' => "write `if … then … else …`",
        '{' => "write the bare name, without braces",
        _ => "put text between quotes, as in \"'text'\"",
    };
    invalid!("`{sign}` has no meaning in an expression", "{remedy}")
}
