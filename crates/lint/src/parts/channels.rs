//! Who sends, receives and meets under each name, and which values can be told apart.

use std::collections::HashMap;

use indexmap::IndexSet;
use insitu_model::step::{Action, Json};
use serde_json::Value;

use crate::{flow::Flow, names::Names};

/// Stands for a value that is sent. All that no receiver can tell apart before the run are `None`.
pub type Message = Option<usize>;

#[derive(Default)]
struct Channel {
    receivers: IndexSet<usize>,
    is_inspected: bool,
    is_sent: bool,
    is_sent_in_finally: bool,
}

#[derive(Default)]
pub struct Channels<'a> {
    channels: HashMap<&'a str, Channel>,
    meetings: HashMap<&'a str, IndexSet<usize>>,
    values: IndexSet<Value>,
}

impl<'a> Channels<'a> {
    pub fn new(flow: &Flow<'a>) -> Self {
        let mut all = Self::default();
        for node in &flow.nodes {
            match node.step.action() {
                Some(Action::Sync(name)) => {
                    _ = all.meetings.entry(name).or_default().insert(node.part)
                }
                Some(Action::Receive(name)) => {
                    let channel = all.channels.entry(name).or_default();
                    channel.receivers.insert(node.part);
                    channel.is_inspected |= node.expects();
                }
                Some(Action::Send(values)) => {
                    for (name, value) in values.iter() {
                        let channel = all.channels.entry(name).or_default();
                        channel.is_sent = true;
                        channel.is_sent_in_finally |= node.in_finally;
                        all.values.extend(Names::default().value(value));
                    }
                }
                _ => {}
            }
        }
        all
    }

    pub fn receivers(&self, name: &str) -> impl Iterator<Item = usize> {
        self.channels.get(name).into_iter().flat_map(|channel| channel.receivers.iter().copied())
    }

    pub fn meeting(&self, name: &str) -> impl Iterator<Item = usize> {
        self.meetings.get(name).into_iter().flatten().copied()
    }

    /// What `finally` sends can come early, after a failure.
    pub fn is_sent_by_steps_alone(&self, name: &str) -> bool {
        self.channels.get(name).is_some_and(|it| it.is_sent && !it.is_sent_in_finally)
    }

    pub fn message(&self, name: &str, value: &Json) -> Message {
        self.channels.get(name).filter(|channel| channel.is_inspected)?;
        self.values.get_index_of(&Names::default().value(value)?)
    }

    pub fn value(&self, message: Message) -> Option<&Value> {
        self.values.get_index(message?)
    }
}
