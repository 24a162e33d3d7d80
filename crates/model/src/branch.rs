//! A private server that is filled from a live store, and the login that reads that store.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, Checker, Component, CopyVariable, Piece, Template};

const DEFAULT_ROWS: u32 = 10_000;

/// A store that can be branched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    Postgres,
    Redis,
}

impl StoreKind {
    pub fn at(address: &Address) -> Option<Self> {
        match address.scheme() {
            "postgres" | "postgresql" => Some(Self::Postgres),
            "redis" | "rediss" => Some(Self::Redis),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Branch {
    /// How many rows to take of a table, or keys of a Redis database. The default is 10000.
    rows: Option<NonZeroU32>,
    /// PostgreSQL: by table, an SQL condition for rows to take as well.
    #[serde(rename = "where")]
    pub conditions: IndexMap<String, Template>,
    /// Redis: names or patterns of keys to take as well.
    pub keys: Vec<String>,
}

/// The account with which steps talk to a store, and a branch reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    /// The default is `postgres` for PostgreSQL, `default` for Redis, and `guest` for AMQP.
    pub user: Option<Template>,
    /// Usually `{{ secret.NAME }}`.
    pub password: Option<Template>,
}

impl Branch {
    pub fn rows(&self) -> usize {
        self.rows.map_or(DEFAULT_ROWS, NonZeroU32::get) as usize
    }

    pub(crate) fn validate(&self, owner: &Component, checker: &mut Checker) {
        match owner.first_address().and_then(StoreKind::at) {
            None => checker.report(
                "only PostgreSQL and Redis can be branched",
                "give an address like postgres://HOST/NAME or redis://HOST, or use `command` or `docker`",
            ),
            Some(StoreKind::Postgres) if !self.keys.is_empty() => {
                checker.report_at("keys", "`keys` is for Redis", "write where: { TABLE: CONDITION }");
            }
            Some(StoreKind::Redis) if !self.conditions.is_empty() => {
                checker.report_at("where", "`where` is for PostgreSQL", "write keys: [PATTERN]");
            }
            Some(_) => {}
        }
        checker.within("where", |checker| {
            for (table, condition) in &self.conditions {
                checker.within(table, |checker| check_condition(condition, checker));
            }
        });
    }
}

fn check_condition(condition: &Template, checker: &mut Checker) {
    if condition.literal().is_some_and(|text| text.trim().is_empty()) {
        checker.report("the condition is empty", "write one like id = 42");
    }
    let mut quotes = 0;
    for piece in condition.pieces() {
        match piece {
            Piece::Text(text) => quotes += text.matches('\'').count(),
            Piece::Variable(name) => checker.report(
                format!("a condition has no variable `{name}`"),
                "write the value, or {{ env.NAME }}",
            ),
            Piece::Data(_) if quotes % 2 == 1 => checker.report(
                "a {{ }} in a condition becomes a quoted value by itself",
                "remove the quotes around it",
            ),
            Piece::Data(_) => {}
        }
    }
}

impl Login {
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.user.iter().chain(&self.password).flat_map(Template::variables)
    }

    pub(crate) fn validate(&self, owner: &Component, checker: &mut Checker) {
        if !owner.first_address().is_some_and(|at| StoreKind::at(at).is_some() || at.is_broker()) {
            checker.report(
                "`login` is for a postgres://, redis://, amqp://, mqtt:// or nats:// address",
                "give an HTTP or gRPC component `auth`",
            );
        }
        for name in self.variables() {
            if !matches!(CopyVariable::parse(name), Some(CopyVariable::Secret(_))) {
                checker
                    .report(format!("a login has no variable `{name}`"), "use {{ secret.NAME }}");
            }
        }
    }
}
