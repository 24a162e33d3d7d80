//! Runs the parts against each other on all paths, with no component behind them.
//!
//! A step that no other part can disable is taken at once, and of choices that no other part can
//! widen only one is tried at a time. So states multiply only where parts race for values.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use insitu_model::step::Action;

use super::{
    awaited::{Awaited, Effect, Need},
    channels::{Channels, Message},
};
use crate::{
    claims::accepts,
    flow::{Flow, Id},
};

pub const MAX_STATES: usize = 20_000;
/// Beside states, the bound counts each step that is taken and each value that is copied as 1.
const WORK_PER_STATE: usize = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
struct State<'a> {
    /// Where each part stands. `None` at its end.
    at: Vec<Option<Id>>,
    /// By receiver and name.
    queues: BTreeMap<(usize, &'a str), VecDeque<Message>>,
    effects: BTreeSet<Effect>,
    has_checked: bool,
    /// The way here rests on a timer that beat a part, or on a value that is not known.
    is_guessed: bool,
}

pub struct Deadlock {
    /// Steps that wait for a write.
    pub polls: Vec<Id>,
    /// Steps that wait for a value or a meeting.
    pub waits: Vec<Id>,
    pub is_guessed: bool,
}

impl Deadlock {
    pub fn first(&self) -> Id {
        self.polls.iter().chain(&self.waits).copied().next().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Explored {
    pub visited: Vec<bool>,
    pub can_end: bool,
    pub can_end_unchecked: bool,
    pub stuck: Option<Deadlock>,
    pub polling: Option<Deadlock>,
    /// Different values were queued together, and only one of their orders was tried.
    pub is_approximate: bool,
    pub was_cut_short: bool,
}

struct Search<'s, 'a> {
    flow: &'s Flow<'a>,
    channels: &'s Channels<'a>,
    awaited: Awaited,
    found: Explored,
    work: usize,
    budget: usize,
}

pub fn explore<'a>(flow: &Flow<'a>, channels: &Channels<'a>) -> Explored {
    let found = Explored { visited: vec![false; flow.nodes.len()], ..Explored::default() };
    // The budget grows with the test, so that one linear pass always fits.
    let budget = MAX_STATES * WORK_PER_STATE + flow.nodes.len();
    let mut search = Search { flow, channels, awaited: Awaited::new(flow), found, work: 0, budget };
    let start = State {
        at: flow.parts.iter().map(|part| part.first()).collect(),
        queues: BTreeMap::new(),
        effects: BTreeSet::new(),
        has_checked: false,
        is_guessed: false,
    };
    let (mut waiting, mut seen) = (vec![(start, None)], HashSet::new());
    while let Some((mut state, branch)) = waiting.pop() {
        if let Some(branch) = branch {
            search.take(&mut state, branch);
        }
        search.settle(&mut state);
        if search.work > budget {
            return Explored { was_cut_short: true, ..search.found };
        } else if !seen.insert(state.clone()) {
            continue;
        }
        let size = state.effects.len() + state.queues.values().map(VecDeque::len).sum::<usize>();
        search.work += WORK_PER_STATE;
        for (branch, is_guess) in search.choices(&state) {
            search.work += size + state.at.len();
            if search.work > budget {
                return Explored { was_cut_short: true, ..search.found };
            }
            let is_guessed = state.is_guessed || is_guess;
            let mut next = State { is_guessed, ..state.clone() };
            if branch.is_none() {
                next.effects.extend(search.unmet_needs(&state).map(|(_, need)| need.effect));
            }
            waiting.push((next, branch));
        }
    }
    search.found
}

impl<'a> Search<'_, 'a> {
    /// Where a part stands, unless it has ended. The main part cleans up after all others have.
    fn position(&self, state: &State<'_>, part: usize) -> Option<Id> {
        let id = state.at[part]?;
        let is_early =
            part == 0 && self.flow[id].in_finally && state.at[1..].iter().any(Option::is_some);
        (!is_early).then_some(id)
    }

    fn positions(&self, state: &State<'_>) -> impl Iterator<Item = Id> {
        (0..state.at.len()).filter_map(|part| self.position(state, part))
    }

    fn unmet_need(&self, state: &State<'_>, id: Id) -> Option<Need> {
        let is_met = |need: &Need| {
            [Effect::Anything, need.effect].iter().any(|it| state.effects.contains(it))
        };
        self.awaited.needs.get(&id).copied().filter(|need| !is_met(need))
    }

    fn unmet_needs(&self, state: &State<'_>) -> impl Iterator<Item = (Id, Need)> {
        self.positions(state).filter_map(|id| Some((id, self.unmet_need(state, id)?)))
    }

    fn queue<'q>(&self, state: &'q State<'a>, id: Id) -> Option<&'q VecDeque<Message>> {
        state.queues.get(&(self.flow[id].part, self.flow[id].step.receive.as_deref()?))
    }

    /// The first queued value that a `receive` may take, and whether it surely does.
    fn offer(&mut self, state: &State<'a>, id: Id) -> Option<(usize, bool)> {
        self.queue(state, id)?.iter().enumerate().find_map(|(index, message)| {
            self.work += if index > 0 { WORK_PER_STATE / 10 } else { 0 };
            match accepts(&self.flow[id], self.channels.value(*message)) {
                Some(false) => None,
                answer => Some((index, answer.is_some())),
            }
        })
    }

    /// Takes all steps that involve no choice.
    fn settle(&mut self, state: &mut State<'a>) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for part in 0..state.at.len() {
                while self.work <= self.budget
                    && let Some(id) = self.position(state, part)
                    && self.try_step(state, id)
                {
                    has_moved = true;
                }
            }
        }
    }

    fn try_step(&mut self, state: &mut State<'a>, id: Id) -> bool {
        let node = &self.flow[id];
        self.found.visited[id] = true;
        if !node.branches.is_empty() || self.unmet_need(state, id).is_some() {
            return false;
        }
        match node.action {
            Some(Action::Receive(_)) if self.offer(state, id).is_none() => return false,
            Some(Action::Sync(name)) => {
                let is_here = |id: &Id| self.flow[*id].step.sync.as_deref() == Some(name);
                let all =
                    self.channels.meeting(name).map(|it| self.position(state, it).filter(is_here));
                let Some(all) = all.collect::<Option<Vec<_>>>() else { return false };
                all.into_iter().for_each(|id| self.take(state, id));
            }
            _ => self.take(state, id),
        }
        true
    }

    /// Takes a step that has no branches, or a branch.
    fn take(&mut self, state: &mut State<'a>, id: Id) {
        let node = &self.flow[id];
        self.work += 1;
        for (name, value) in node.step.send.iter().flat_map(|values| values.iter()) {
            let message = self.channels.message(name, value);
            for part in self.channels.receivers(name).filter(|part| *part != node.part) {
                state.queues.entry((part, name)).or_default().push_back(message);
            }
        }
        if let (Some(name), Some((index, _))) =
            (node.step.receive.as_deref(), self.offer(state, id))
            && let Some(mut queue) = state.queues.remove(&(node.part, name))
        {
            let taken = queue.remove(index);
            if queue.front().into_iter().chain(queue.back()).any(|other| Some(*other) != taken) {
                (state.is_guessed, self.found.is_approximate) = (true, true);
            }
            state.queues.extend((!queue.is_empty()).then_some(((node.part, name), queue)));
        }
        let actor = node.parent.filter(|_| node.is_branch()).unwrap_or(id);
        if let Some(&effect) = self.awaited.effects.get(&actor) {
            state.effects.extend([effect, Effect::Something]);
        }
        state.has_checked |= node.checks_on_purpose();
        state.at[node.part] = node.next();
    }

    /// The branches to try from a settled state, each with whether it is a guess. `None` stands for
    /// a component that answers the polls although the awaited writes have not come.
    fn choices(&mut self, state: &State<'a>) -> Vec<(Option<Id>, bool)> {
        let flow = self.flow;
        let polls: Vec<_> = self.unmet_needs(state).collect();
        let waits: Vec<_> =
            self.positions(state).filter(|id| self.unmet_need(state, *id).is_none()).collect();
        if polls.is_empty() && waits.is_empty() {
            self.found.can_end = true;
            self.found.can_end_unchecked |= !state.has_checked;
            return Vec::new();
        }
        let (mut moves, mut timers) = (Vec::new(), Vec::new());
        for &step in waits.iter().filter(|&&step| !flow[step].branches.is_empty()) {
            let (mut own, mut lacks_value, mut has_value) = (Vec::new(), false, false);
            for (id, branch) in flow.branches(step).filter(|(_, it)| it.step.after.is_none()) {
                let is_receive = branch.step.receive.is_some();
                match if is_receive { self.offer(state, id) } else { Some((0, true)) } {
                    Some((_, is_sure)) => own.push((id, !is_sure)),
                    None => lacks_value = true,
                }
                has_value |= is_receive && own.last().is_some_and(|(last, _)| *last == id);
            }
            self.work += flow[step].branches.len();
            let timer = flow.branches(step).filter_map(|(id, it)| Some((it.step.after?, id))).min();
            if !lacks_value {
                own.extend(timer.map(|(_, id)| (id, has_value)));
                return self.continuing_branches(own);
            }
            moves.extend(own);
            timers.extend(timer);
        }
        // A timer surely fires only if nothing else can happen, and no other is shorter.
        let is_quiet = moves.is_empty() && polls.is_empty();
        let shortest = timers.iter().min().map(|(wait, _)| *wait).filter(|_| is_quiet);
        let has_options = !moves.is_empty() || !timers.is_empty();
        moves.extend(timers.into_iter().map(|(wait, id)| (id, Some(wait) != shortest)));
        let mut choices = self.continuing_branches(moves);
        if !polls.is_empty() {
            let is_stuck = choices.is_empty() && (polls.len() > 1 || polls[0].1.is_sure);
            if is_stuck && !state.is_guessed && self.found.polling.is_none() {
                let polls = polls.into_iter().map(|(id, _)| id).collect();
                self.found.polling = Some(Deadlock { polls, waits, is_guessed: false });
            }
            choices.push((None, is_stuck));
        } else if is_quiet && choices.is_empty() && !self.refuses_a_value(state, &waits) {
            // A failing timer is the author's intended handling of a value that may not come.
            let is_guessed = state.is_guessed || has_options;
            if self.found.stuck.as_ref().is_none_or(|known| known.is_guessed && !is_guessed) {
                self.found.stuck = Some(Deadlock { polls: Vec::new(), waits, is_guessed });
            }
        }
        choices
    }

    /// A branch that fails ends the path with a verdict, and then other parts are not waited for.
    fn continuing_branches(&mut self, branches: Vec<(Id, bool)>) -> Vec<(Option<Id>, bool)> {
        branches.iter().for_each(|(id, _)| self.found.visited[*id] = true);
        let continuing_branches = branches.into_iter().filter(|(id, _)| !self.flow[*id].halts());
        continuing_branches.map(|(id, is_guess)| (Some(id), is_guess)).collect()
    }

    /// A value that came and was not as expected is a failure, not a deadlock.
    fn refuses_a_value(&self, state: &State<'a>, waits: &[Id]) -> bool {
        let mut receives =
            waits.iter().flat_map(|step| self.flow[*step].branches.iter().chain([step]));
        receives.any(|&id| self.queue(state, id).is_some())
    }
}
