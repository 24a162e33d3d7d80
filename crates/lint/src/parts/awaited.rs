//! Which polls wait for what another part writes.
//!
//! A component's behaviour is unknown, so a poll counts only if the write names the same path or
//! topic, or if both hold the test's token. Any write that no poll names may cause anything.

use std::collections::HashMap;

use indexmap::IndexMap;
use insitu_model::step::Action;

use crate::{
    claims::Claims,
    codes::Codes,
    flow::{Flow, Id},
    names::{Names, TOKEN},
};

/// The effect of a write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    /// Of a write whose reach is unknown.
    Anything,
    /// Of every write.
    Something,
    /// Of a write to the path or topic of this number.
    At(usize),
}

#[derive(Clone, Copy)]
pub struct Need {
    pub effect: Effect,
    /// If not, the poll may only be asking whether the component is ready.
    pub is_sure: bool,
}

#[derive(Default)]
pub struct Awaited {
    pub needs: HashMap<Id, Need>,
    pub effects: HashMap<Id, Effect>,
}

/// The parts that do something, as far as needed to tell whether another than a given one does.
#[derive(Clone, Copy, Default)]
struct Writers(Option<usize>, bool);

impl Writers {
    fn add(&mut self, part: usize) {
        self.1 |= *self.0.get_or_insert(part) != part;
    }

    fn has_other_than(self, part: usize) -> bool {
        self.1 || self.0.is_some_and(|first| first != part)
    }
}

#[derive(Default)]
struct Place {
    writers: Writers,
    texts: HashMap<String, Writers>,
    is_polled: bool,
}

fn place_of(flow: &Flow<'_>, id: Id, names: &Names<'_>) -> Option<String> {
    let name = match flow[id].action? {
        Action::Http(http) if http.link.is_none() => &http.path,
        Action::Mqtt(mqtt) => mqtt.publish.as_ref().or(mqtt.wait_for.as_ref())?,
        Action::Nats(nats) => nats.publish.as_ref().or(nats.wait_for.as_ref())?,
        _ => return None,
    };
    Some(format!("{} {}", flow.target(id)?, names.text(name)?))
}

/// The node that says what a step waits for, if the step goes on by that alone.
fn goal(flow: &Flow<'_>, id: Id) -> Option<Id> {
    let node = &flow[id];
    let waits = node.step.eventually.is_some() || node.action.is_none_or(Action::listens);
    let mut ways = flow.branches(id).filter(|(_, branch)| !branch.halts());
    let goal = match (ways.next(), ways.next()) {
        (None, _) if node.branches.is_empty() => id,
        (Some((branch, _)), None) => branch,
        _ => return None,
    };
    (waits && !node.is_branch()).then_some(goal)
}

impl Awaited {
    pub fn new(flow: &Flow<'_>) -> Self {
        let names = Names::with_token();
        let (mut places, mut token_writers) =
            (IndexMap::<String, Place>::new(), Writers::default());
        let mut writes = Vec::new();
        for (id, node) in flow.iter().filter(|(_, node)| node.step.writes()) {
            let place = place_of(flow, id, &names);
            let payload = node.action.map(|action| names.payload(action)).unwrap_or_default();
            let deletes = node.step.http.as_ref().is_some_and(|http| http.method.0 == "DELETE");
            if !node.in_finally && !deletes {
                if payload.iter().chain(&place).any(|text| text.contains(TOKEN)) {
                    token_writers.add(node.part);
                }
                if let Some(place) = place.clone().map(|it| places.entry(it).or_default()) {
                    place.writers.add(node.part);
                    payload
                        .into_iter()
                        .for_each(|it| place.texts.entry(it).or_default().add(node.part));
                }
            }
            writes.push((id, place));
        }
        let mut awaited = Self::default();
        for (id, node) in flow.iter().filter(|_| !flow.test.read_only) {
            let Some(goal) = goal(flow, id) else { continue };
            let (Some(action), Some(name)) = (flow[goal].action, place_of(flow, goal, &names))
            else {
                continue;
            };
            let claims = Claims::of(&flow[goal], &names);
            let wants_success =
                |success| claims.codes().is_some_and(|it| it.without(success).is_empty());
            let takes_retained = matches!(action, Action::Mqtt(mqtt) if mqtt.retain);
            if takes_retained || !Codes::success(action).is_none_or(wants_success) {
                continue;
            }
            let sought = claims.sought();
            let in_path = name.split('?').next().is_some_and(|path| path.contains(TOKEN));
            let has_token = in_path || sought.iter().any(|text| text.contains(TOKEN));
            let need = match places.get_full_mut(&name) {
                Some((index, _, place)) if place.writers.has_other_than(node.part) => {
                    let is_sent =
                        |text| place.texts.get(text).is_some_and(|it| it.has_other_than(node.part));
                    let is_sure = has_token || action.listens() || sought.iter().any(is_sent);
                    place.is_polled = true;
                    Need { effect: Effect::At(index), is_sure }
                }
                _ if has_token && token_writers.has_other_than(node.part) => {
                    Need { effect: Effect::Something, is_sure: true }
                }
                _ => continue,
            };
            awaited.needs.insert(id, need);
        }
        for (id, place) in writes.into_iter().filter(|_| !awaited.needs.is_empty()) {
            let polled = place.and_then(|it| places.get_full(&it)).filter(|(.., it)| it.is_polled);
            awaited
                .effects
                .insert(id, polled.map_or(Effect::Anything, |(index, ..)| Effect::At(index)));
        }
        awaited
    }
}
