//! Chooses a small set of sessions that shows all that the others do.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use insitu_model::step::number::string;
use serde::Serialize;
use serde_json::Value;

use crate::{
    reply::Reply,
    script::{Call, Script},
    sessions::Session,
    traffic::Exchange,
    values::{Leaf, leaves, type_of},
};

const MAX_TESTS: usize = 30;
/// A field with no more values than this is a state or a kind, and each value is a shape of its own.
const MAX_WORDS: usize = 8;

/// Something that a test can show, by its hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Feature {
    /// A route with a status and a shape of reply, or with the sign of the numbers that it was sent.
    Reply(u64),
    /// Two replies, one after the other.
    Pair(u64),
    /// Which fields of a read a write has raised, lowered, emptied or changed.
    Effect(u64),
}

/// Each as how many the chosen sessions have, and how many all have.
#[derive(Debug, Default, Serialize)]
pub struct Covered {
    pub replies: [usize; 2],
    pub pairs: [usize; 2],
    pub effects: [usize; 2],
}

impl Feature {
    /// Pairs are many, and most of them are chance.
    fn weight(self) -> usize {
        if matches!(self, Self::Pair(_)) { 1 } else { 8 }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn shape(route: &str, reply: &Reply) -> u64 {
    let fields = reply.json.iter().flat_map(leaves).map(|leaf| (leaf.field(), type_of(leaf.value)));
    hash((route, reply.status, BTreeSet::from_iter(fields)))
}

/// Takes the set that adds most, again and again, while one adds anything.
fn greedy(sets: &[HashSet<Feature>], limit: usize) -> Vec<usize> {
    let (mut covered, mut chosen) = (HashSet::<Feature>::new(), Vec::new());
    while chosen.len() < limit {
        let gain =
            |set: &HashSet<Feature>| set.difference(&covered).map(|it| it.weight()).sum::<usize>();
        let gains = sets.iter().map(gain).enumerate().rev();
        let Some((best, 1..)) = gains.max_by_key(|&(_, gain)| gain) else { break };
        covered.extend(&sets[best]);
        chosen.push(best);
    }
    chosen
}

/// By what the traffic showed. A copy may show more, so sessions that add nothing follow, unless
/// they repeat another.
pub fn most_varied_first(
    mut sessions: Vec<Session>,
    exchanges: &[Exchange],
    limit: usize,
) -> Vec<Session> {
    let shapes = Vec::from_iter(exchanges.iter().map(|it| shape(&it.route, &it.reply)));
    let mut known = HashSet::new();
    sessions
        .retain(|session| known.insert(hash(Vec::from_iter(session.iter().map(|&it| shapes[it])))));
    sessions.sort_by_key(|session| std::cmp::Reverse(session.len()));
    let features = |session: &Session| {
        let pairs =
            session.windows(2).map(|it| Feature::Pair(hash((shapes[it[0]], shapes[it[1]]))));
        session.iter().map(|&it| Feature::Reply(shapes[it])).chain(pairs).collect()
    };
    let first = greedy(&Vec::from_iter(sessions.iter().map(features)), limit);
    let others = (0..sessions.len()).filter(|it| !first.contains(it));
    first
        .iter()
        .copied()
        .chain(others)
        .take(limit)
        .map(|it| std::mem::take(&mut sessions[it]))
        .collect()
}

/// By route and field, the texts that replies have there, or one too many.
type Words<'a> = HashMap<(&'a str, String), HashSet<&'a str>>;

fn words(played: &[(Script, Vec<Reply>)]) -> Words<'_> {
    let mut words = Words::new();
    for (call, reply) in
        played.iter().flat_map(|(script, replies)| script.calls.iter().zip(replies))
    {
        for leaf in reply.json.iter().flat_map(leaves) {
            let known = words.entry((&call.route, leaf.field())).or_default();
            known.extend(string(leaf.value).filter(|_| known.len() <= MAX_WORDS));
        }
    }
    words
}

fn change(before: &Value, after: &Value) -> Option<&'static str> {
    match (before.as_f64(), after.as_f64()) {
        _ if before == after => None,
        (Some(_), Some(0.0)) => Some("emptied"),
        (Some(before), Some(after)) => Some(if after > before { "raised" } else { "lowered" }),
        _ => Some("changed"),
    }
}

/// Each with the ids of the calls that show it.
fn features(script: &Script, replies: &[Reply], words: &Words) -> Vec<(Feature, [usize; 2])> {
    let mut found = Vec::new();
    let mut last: Option<(&Call, u64, u64)> = None;
    let mut last_reads = HashMap::<u64, BTreeMap<String, &Value>>::new();
    for (call, reply) in script.calls.iter().zip(replies) {
        let all = Vec::from_iter(reply.json.iter().flat_map(leaves));
        let is_word = |field: &String| {
            words.get(&(&*call.route, field.clone())).is_some_and(|it| it.len() <= MAX_WORDS)
        };
        let states = all
            .iter()
            .filter_map(|it| Some((it.field(), string(it.value)?)))
            .filter(|it| is_word(&it.0));
        let plain = shape(&call.route, reply);
        let detailed = hash((plain, BTreeSet::from_iter(states)));
        let inputs = leaves(&call.request.keys)
            .into_iter()
            .filter_map(|it| Some((it.field(), it.value.as_f64()?.total_cmp(&0.0))));
        found.push((Feature::Reply(detailed), [call.id; 2]));
        let signs = BTreeSet::from_iter(inputs);
        found.extend(
            (!signs.is_empty()).then(|| (Feature::Reply(hash((plain, signs))), [call.id; 2])),
        );

        if !call.request.writes() && reply.is_success() {
            let now: BTreeMap<_, _> = all.iter().map(|leaf| (leaf.pointer(), leaf.value)).collect();
            let ids =
                Vec::from_iter(call.bindings.iter().filter(|(at, _)| at.starts_with("/path")));
            let before = last_reads.insert(hash((&call.route, ids)), now);
            if let (Some(before), Some((write, _, of_write)), true) = (before, last, call.is_added)
            {
                let changed = |leaf: &Leaf| {
                    Some((
                        leaf.field(),
                        before
                            .get(&leaf.pointer())
                            .map_or(Some("added"), |it| change(it, leaf.value))?,
                    ))
                };
                let changes = BTreeSet::from_iter(all.iter().filter_map(changed));
                found.push((
                    Feature::Effect(hash((of_write, &call.route, changes))),
                    [write.id, call.id],
                ));
            }
        }
        if !call.is_added {
            found.extend(last.map(|(before, shape, _)| {
                (Feature::Pair(hash((shape, plain))), [before.id, call.id])
            }));
            last = Some((call, plain, detailed));
        }
    }
    found
}

/// The chosen sessions, each without what follows its last new feature, and without reads that show none.
pub fn choose(played: &[(Script, Vec<Reply>)]) -> (Vec<Script>, Covered) {
    let words = words(played);
    let all =
        Vec::from_iter(played.iter().map(|(script, replies)| features(script, replies, &words)));
    let sets = Vec::from_iter(
        all.iter().map(|it| HashSet::from_iter(it.iter().map(|(feature, _)| *feature))),
    );
    let (mut covered, mut chosen) = (HashSet::new(), Vec::new());
    for index in greedy(&sets, MAX_TESTS) {
        let (script, replies) = &played[index];
        let new = all[index].iter().filter(|(feature, _)| covered.insert(*feature));
        let mut wanted: HashSet<_> = new.flat_map(|(_, ids)| *ids).collect();
        let end = wanted.iter().copied().max().unwrap_or_default();
        let next_write = script
            .calls
            .iter()
            .find(|it| it.id > end && !it.is_added)
            .map_or(usize::MAX, |it| it.id);
        // What the writes did adds up, so the last read of each kind checks them all.
        let mut last_reads = HashMap::new();
        for (call, reply) in
            script.calls.iter().zip(replies).take_while(|(call, _)| call.id < next_write)
        {
            if call.request.writes() || reply.header("set-cookie").is_some() {
                wanted.insert(call.id);
            } else if reply.is_success() {
                last_reads.insert(&call.route, call.id);
            }
        }
        wanted.extend(last_reads.into_values());
        let mut script = script.keeping(wanted);
        // The traffic may have the very read that was added before it.
        script.calls.dedup_by(|next, added| {
            let is_twice = added.is_added && !next.is_added && next.is_like(added);
            if is_twice {
                std::mem::swap(next, added);
            }
            is_twice
        });
        chosen.push(script);
    }
    let mut counts = Covered::default();
    for feature in sets.into_iter().flatten().collect::<HashSet<_>>() {
        let [own, all] = match feature {
            Feature::Reply(_) => &mut counts.replies,
            Feature::Pair(_) => &mut counts.pairs,
            Feature::Effect(_) => &mut counts.effects,
        };
        (*own, *all) = (*own + usize::from(covered.contains(&feature)), *all + 1);
    }
    (chosen, counts)
}
