//! Tokens, nodes that have joined, and the audit log.

use std::time::{Duration, SystemTime};

use insitu_proto::access::{AuditEntry, MemberStatus, Role, TokenStatus};

use super::{Table, plain};

/// The last second that RFC 3339 can write.
const END_OF_9999: u64 = 253_402_300_799;

fn time(millis: Option<u64>) -> String {
    let since = millis.map(|millis| Duration::from_secs(END_OF_9999.min(millis / 1000)));
    text(since.map(|since| humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since)))
}

fn text(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| plain(&value.to_string()))
}

pub fn tokens(tokens: &[TokenStatus]) -> String {
    let mut table = Table::new(["NAME", "ROLE", "CREATED", "BY", "EXPIRES"]);
    for TokenStatus { terms, created_by, created_at, expires_at } in tokens {
        let mut role = terms.role.to_string();
        if terms.role == Role::Join {
            role += if terms.replaces { " or replace " } else { " " };
            role += &plain(terms.node.as_deref().unwrap_or("any node"));
        }
        let name = plain(&terms.name);
        table.row([name, role, time(Some(*created_at)), plain(created_by), time(*expires_at)]);
    }
    table.to_string()
}

pub fn members(members: &[MemberStatus]) -> String {
    let mut table = Table::new(["NODE", "JOINED", "WITH", "CERTIFICATE EXPIRES", "REVOKED"]);
    for member in members {
        table.row([
            plain(&member.node),
            time(member.joined_at),
            text(member.joined_with.as_ref()),
            time(member.expires_at),
            time(member.revoked_at),
        ]);
    }
    table.to_string()
}

pub fn audit(entries: &[AuditEntry]) -> String {
    let mut table = Table::new(["TIME", "BY", "FROM", "ACTION", "SUBJECT", "OUTCOME"]);
    for entry in entries {
        table.row([
            time(Some(entry.at)),
            text(Some(&entry.by)),
            text(entry.from.as_ref()),
            plain(&entry.action),
            text(entry.subject.as_ref()),
            plain(&entry.outcome),
        ]);
    }
    table.to_string()
}
