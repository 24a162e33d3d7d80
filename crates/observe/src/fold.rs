//! Folds paths into routes, where an id is spelled like a word, as a user's name is.
//!
//! A word is an id if its replies repeat it as a value, or look like those of other words in its place.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    baseline::{Baseline, Digest},
    collect::SeenPath,
    names::{ID, is_prefix},
};

/// The route of a path, and the choices that led to it, which later runs must make again.
#[derive(Clone, Default)]
pub(crate) struct Folded {
    pub path: String,
    /// The beginnings of it that end in a word.
    pub words: Vec<Digest>,
    /// The beginnings of it after which a word was taken for an id.
    pub open: Vec<Digest>,
}

/// How many words at one place must be alike to be taken for ids.
#[derive(Clone, Copy, PartialEq)]
struct Alike {
    with_fields: usize,
    without_json: usize,
    /// With so many ids, the place's other words are ids too, unless their replies differ.
    to_open: usize,
}

const AT_TOP: Alike = Alike { with_fields: 64, without_json: 64, to_open: 64 };
const AFTER_A_PLURAL: Alike = Alike { with_fields: 2, without_json: 3, to_open: 1 };
const ELSEWHERE: Alike = Alike { with_fields: 8, without_json: 16, to_open: 2 };

struct Folder<'a> {
    paths: &'a [&'a SeenPath],
    /// The words that replies repeat.
    values: HashSet<&'a str>,
    known_words: HashSet<Digest>,
    /// With the fields of the replies beneath each.
    known_open: HashMap<Digest, HashSet<u64>>,
    folded: Vec<Folded>,
}

/// The paths that have one word at one place.
#[derive(Default)]
struct Group {
    members: Vec<usize>,
    fields: HashSet<u64>,
    has_json: bool,
    has_succeeded: bool,
}

impl Group {
    fn has_share(&self, least: f64, is_meant: impl Fn(&u64) -> bool) -> bool {
        self.fields.iter().filter(|it| is_meant(it)).count() as f64
            >= least * self.fields.len() as f64
    }
}

/// In the order of `paths`.
pub(crate) fn fold(paths: &[&SeenPath], baseline: &Baseline) -> Vec<Folded> {
    let echoed = paths.iter().flat_map(|path| {
        let words = path.segments.iter().zip(&path.echoes);
        words.filter(|&(_, &echoes)| echoes > path.shape.replies / 2).map(|(word, _)| word.as_str())
    });
    let (known_words, known_open) = Default::default();
    let folded = vec![Folded::default(); paths.len()];
    let mut folder = Folder { paths, values: echoed.collect(), known_words, known_open, folded };
    for route in baseline.routes.values() {
        folder.known_words.extend(&route.words);
        for place in &route.open {
            route.shape.field_paths(folder.known_open.entry(*place).or_default());
        }
    }
    let (routes, others): (Vec<_>, _) = (0..paths.len()).partition(|&index| paths[index].is_route);
    for index in routes {
        folder.folded[index].path = format!("/{}", paths[index].segments.concat());
    }
    folder.descend(&Folded::default(), others, 0, AT_TOP);
    folder.folded
}

impl<'a> Folder<'a> {
    fn descend(&mut self, above: &Folded, members: Vec<usize>, depth: usize, alike: Alike) {
        let mut groups = BTreeMap::<&str, Group>::new();
        for index in members {
            let path = self.paths[index];
            let Some(word) = path.segments.get(depth) else {
                self.folded[index] = above.clone();
                continue;
            };
            let group = groups.entry(word).or_default();
            group.members.push(index);
            path.shape.field_paths(&mut group.fields);
            group.has_json |= path.shape.has_json();
            group.has_succeeded |= path.successes > 0;
        }
        let (ids, is_open) = self.ids_among(&groups, &above.path, alike);
        for id in ids {
            let members = groups.remove(id).map(|group| group.members).unwrap_or_default();
            groups.entry(ID).or_default().members.extend(members);
        }
        for (word, group) in groups {
            let mut below = Folded { path: format!("{}/{word}", above.path), ..above.clone() };
            match word {
                ID => below.open.extend(is_open.then(|| Digest::of(&above.path))),
                _ => below.words.push(Digest::of(&below.path)),
            }
            let is_at_top = alike == AT_TOP && is_prefix(word);
            let alike = match word.ends_with('s') && !word.ends_with("ss") && !word.ends_with("us")
            {
                _ if is_at_top => AT_TOP,
                true => AFTER_A_PLURAL,
                false => ELSEWHERE,
            };
            self.descend(&below, group.members, depth + 1, alike);
        }
    }

    /// Also returns whether new words at this place are ids as a rule.
    fn ids_among(
        &self,
        groups: &BTreeMap<&'a str, Group>,
        above: &str,
        alike: Alike,
    ) -> (Vec<&'a str>, bool) {
        // A route must keep its name, or a change that makes replies alike would hide itself.
        let is_known =
            |word: &str| self.known_words.contains(&Digest::of(&format!("{above}/{word}")));
        let unknown = groups.iter().filter(|(word, _)| !word.is_empty() && !is_known(word));
        let unknown: Vec<_> = unknown.map(|(word, group)| (*word, group)).collect();
        let mut sharing = HashMap::<u64, usize>::new();
        for field in unknown.iter().flat_map(|(_, group)| &group.fields) {
            *sharing.entry(*field).or_default() += 1;
        }
        let lacks_json = |group: &Group| group.has_succeeded && !group.has_json;
        let without_json = unknown.iter().filter(|(_, group)| lacks_json(group)).count();
        let is_id = |word: &str, group: &Group| {
            let is_shared = |field: &u64| sharing.get(field) >= Some(&alike.with_fields);
            self.values.contains(word)
                || lacks_json(group) && without_json >= alike.without_json
                || !group.fields.is_empty() && group.has_share(2.0 / 3.0, is_shared)
        };
        let words = unknown.into_iter().filter(|(word, _)| *word != ID);
        let (mut ids, others): (Vec<_>, Vec<_>) = words.partition(|(word, it)| is_id(word, it));
        let known = self.known_open.get(&Digest::of(above));
        let is_open = known.is_some() || ids.len() >= alike.to_open;
        if is_open {
            let fields = ids.iter().map(|(_, group)| &group.fields).chain(known);
            let usual: HashSet<u64> = fields.flatten().copied().collect();
            ids.extend(
                others.into_iter().filter(|(_, it)| it.has_share(0.5, |it| usual.contains(it))),
            );
        }
        // A later run may lack the signs of an id, as when all its requests fail.
        let stays_open = is_open || !ids.is_empty() && alike != AT_TOP;
        (ids.into_iter().map(|(word, _)| word).collect(), stays_open)
    }
}
