//! The `sql` step, and which statements count as writes.

use std::sync::LazyLock;

use derive_more::Display;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{Access, Json, Protocol, ReplyKind, Shorthand, TemplateVisitor, is_default};
use crate::{Checker, Invalid, Template, invalid};

/// A statement that starts otherwise counts as a write.
const QUERIES: [&str; 6] = ["select", "with", "values", "table", "show", "explain"];
/// These make a query a write.
const WRITING_WORDS: [&str; 9] =
    ["insert", "update", "delete", "merge", "into", "create", "refresh", "nextval", "setval"];
/// A call of a function that a read-only transaction does not stop.
const UNGUARDED_CALL: &str = r#"(?ix-u) \b (
    dblink | lo_export | pg_(try_)?advisory_ | pg_(cancel|terminate)_backend | pg_(backup|copy|create|drop|file)_
  | pg_logical_(emit|slot_get)_ | pg_promote | pg_reload_conf | pg_replication_slot_advance | pg_stat_reset
  | pg_switch_wal | pg_wal_replay_
) \w* "? \s* \("#;
/// A comment, a text, a quoted name, or a word (the first group).
const TOKEN: &str =
    r#"(?s)--[^\n]*|/\*.*?\*/|[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|([\pL_][\pL0-9_$]*)"#;

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(default, deny_unknown_fields)]
#[display("sql {}", query.template)]
pub struct Sql {
    /// One statement, with $1, $2 and so on for the values under `params`.
    pub query: Statement,
    pub params: Vec<Json>,
    /// The statement looks like a query, but calls a function that writes.
    pub writes: bool,
}

/// SQL that holds no variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Template", into = "Template")]
pub struct Statement {
    template: Template,
    text: String,
    is_query: bool,
}

impl Statement {
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl TryFrom<Template> for Statement {
    type Error = Invalid;

    fn try_from(template: Template) -> Result<Self, Invalid> {
        let text = template.render(|name| {
            Err(invalid!(
                "the value of `{name}` would become SQL here",
                "write $1 without quotes, and params: [\"{{{{ {name} }}}}\"]"
            ))
        })?;
        Ok(Self { is_query: is_query(&text), template, text })
    }
}

impl From<Statement> for Template {
    fn from(statement: Statement) -> Self {
        statement.template
    }
}

/// This chooses the isolation. What keeps a live store unchanged is the read-only transaction.
fn is_query(text: &str) -> bool {
    static TOKENS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(TOKEN).ok());
    static CALLS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(UNGUARDED_CALL).ok());
    let tokens = TOKENS.iter().flat_map(|pattern| pattern.captures_iter(text));
    let mut words = tokens.filter_map(|token| Some(token.get(1)?.as_str().to_lowercase()));
    words.next().is_some_and(|first| QUERIES.contains(&first.as_str()))
        && !words.any(|word| WRITING_WORDS.contains(&word.as_str()))
        && CALLS.as_ref().is_some_and(|calls| !calls.is_match(text))
}

impl Shorthand for Sql {
    fn expand(query: Template) -> Result<Self, Invalid> {
        Ok(Self { query: query.try_into()?, ..Self::default() })
    }
}

impl Sql {
    pub fn may_write(&self) -> bool {
        self.writes || !self.query.is_query
    }
}

impl Protocol for Sql {
    fn access(&self) -> Access {
        if self.may_write() { Access::UntaggedWrite } else { Access::Read }
    }

    fn reply(&self) -> ReplyKind {
        ReplyKind::Rows
    }

    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.params.iter().for_each(|value| value.templates(visit));
    }

    fn validate(&self, checker: &mut Checker) {
        if self.query.text.trim().is_empty() {
            checker.report_at("query", "there is no statement", "write one like select 1");
        }
    }

    fn schemes(&self) -> &'static [&'static str] {
        &["postgres", "postgresql"]
    }

    fn needs_copy(&self) -> bool {
        self.may_write()
    }
}

#[cfg(test)]
mod tests {
    use super::is_query;

    #[test]
    fn only_a_query_without_a_writing_word_is_a_read() {
        for read in [
            "select 1",
            "(SELECT 1) union (select 2)",
            "-- delete nothing\n/* update */ with a as (select 1) table a",
            r#"select updated_at, "delete" from t where a = 'insert' or a = E'it\'s an update'"#,
            "explain analyze select 1",
            "select 1 from pg_extension where extname = 'dblink'",
        ] {
            assert!(is_query(read), "{read}");
        }
        for write in [
            "",
            "Insert into t values (1)",
            "/* select */ truncate t",
            "with gone as (delete from t returning *) select * from gone",
            "explain analyze update t set a = 1",
            "select * from t for update",
            "select 1 into u",
            "select pg_catalog.pg_terminate_backend(1)",
            r#"select "dblink_exec" ('a', 'b')"#,
            "lock table t",
            "copy t to '/tmp/t'",
            "call tidy()",
        ] {
            assert!(!is_query(write), "{write}");
        }
    }
}
