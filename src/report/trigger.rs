//! Why a run started by itself, and who was told.

use std::fmt::Write;

use insitu_model::Trigger;

use super::{counted, plain, some_of};

const MAX_CHANGES: usize = 20;

pub fn describe(trigger: &Trigger) -> String {
    let mut text =
        format!("Triggered by {}", some_of(trigger.sources.iter().map(ToString::to_string), 9));
    if !trigger.by.is_empty() {
        let _ = write!(text, " ({})", some_of(&trigger.by, 4));
    }
    text += ":\n";
    for change in trigger.changes.iter().take(MAX_CHANGES) {
        let _ = writeln!(text, "  {change}");
    }
    if trigger.changes.len() > MAX_CHANGES {
        text += "  and more, which --json lists\n";
    }
    if !trigger.notifications.is_empty() {
        text += "Notified:\n";
    }
    for notification in &trigger.notifications {
        let state = format!("{:?}", notification.state).to_lowercase();
        let attempts = counted(notification.attempts.len(), "attempt");
        let last = notification.attempts.last().map_or("none yet", |attempt| &attempt.result);
        let _ = writeln!(text, "  {}: {state} ({attempts}; last: {last})", notification.target);
    }
    plain(&text) + "\n"
}
