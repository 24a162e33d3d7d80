//! Reduces exchanges to counts and shapes, on the gate's node and in bounded memory.

use std::collections::{HashMap, HashSet};

use insitu_model::{PathPattern, path_below};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Status,
    names::{ID, is_prefix, is_route_word},
    shape::Shape,
};

const MAX_SAMPLES: usize = 100_000;
const MAX_PATHS: usize = 4096;
/// A scanner's requests for what is not there must leave room for the others.
const MAX_REJECTED_PATHS: usize = 1024;
const MAX_SEGMENTS: usize = 12;
/// Further words at one place in a path are taken for ids.
const MAX_WORDS: usize = 64;
const MAX_WORDS_AT_TOP: usize = 256;
const MAX_PLACES: usize = 100_000;
/// Kept for the shapes that have begun, so that those stay whole.
const RESERVED_PLACES: usize = 20_000;
/// The keys whose values often repeat a word of the route.
const DESCRIBING: [&str; 16] = [
    "action",
    "endpoint",
    "event",
    "kind",
    "method",
    "object",
    "op",
    "operation",
    "path",
    "resource",
    "role",
    "route",
    "service",
    "state",
    "status",
    "type",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CollectorTerms {
    /// Of the component's address. The other paths are below it.
    pub base_path: String,
    pub routes: Vec<PathPattern>,
    /// Health checks are no business.
    pub ready: Option<String>,
}

/// One exchange.
pub struct Seen<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub is_grpc: bool,
    pub began_micros: u64,
    pub waited_micros: u64,
    pub status: Status,
    pub body: Body,
}

pub enum Body {
    Json(Value),
    NotJson,
    Unread,
}

/// What one gate saw. It is never stored, as its paths and keys may still hold values that look like words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub(crate) paths: Vec<SeenPath>,
    /// A uniform sample of the requests.
    pub(crate) samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SeenPath {
    pub method: String,
    pub segments: Vec<String>,
    /// It is a route's name as it stands.
    pub is_route: bool,
    pub successes: u64,
    pub shape: Shape,
    /// By segment, how many replies had it as a value.
    pub echoes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    /// Absent if there was no room for its path.
    #[serde(rename = "p")]
    pub path: Option<u32>,
    #[serde(rename = "t")]
    pub began_micros: u64,
    #[serde(rename = "w")]
    pub waited_micros: u64,
    #[serde(rename = "s")]
    pub status: Status,
    /// It is one of a row of errors at its gate, and not the first.
    #[serde(skip)]
    pub is_in_outage: bool,
}

impl Sample {
    pub fn millis(&self) -> f64 {
        self.waited_micros as f64 / 1000.0
    }
}

pub struct Collector {
    terms: CollectorTerms,
    traffic: Traffic,
    positions: HashMap<(String, Vec<String>), u32>,
    /// By the segments before them, the words of paths that have succeeded.
    words: HashMap<Vec<String>, HashSet<String>>,
    rejected_paths: usize,
    room: usize,
    seen: usize,
    random: fastrand::Rng,
}

impl Collector {
    pub fn new(terms: CollectorTerms) -> Self {
        let (traffic, positions, words) = Default::default();
        let (room, random) = (MAX_PLACES, fastrand::Rng::with_seed(0));
        Self { terms, traffic, positions, words, rejected_paths: 0, room, seen: 0, random }
    }

    pub fn add(&mut self, seen: &Seen<'_>) {
        let below = path_below(seen.path, &self.terms.base_path);
        if below.is_some_and(|path| path != "/" && Some(path) == self.terms.ready.as_deref()) {
            return;
        }
        let path = self.position_of(seen, below);
        let found = path.and_then(|position| self.traffic.paths.get_mut(position as usize));
        if let Some(path) = found.filter(|_| seen.status.is_success()) {
            path.add_success(&seen.body, &mut self.room);
        }
        let Seen { began_micros, waited_micros, status, .. } = *seen;
        let sample = Sample { path, began_micros, waited_micros, status, is_in_outage: false };
        self.seen += 1;
        if self.traffic.samples.len() < MAX_SAMPLES {
            self.traffic.samples.push(sample);
        } else if let Some(replaced) = self.traffic.samples.get_mut(self.random.usize(..self.seen))
        {
            *replaced = sample;
        }
    }

    pub fn finish(self) -> Traffic {
        self.traffic
    }

    fn position_of(&mut self, seen: &Seen<'_>, below: Option<&str>) -> Option<u32> {
        if seen.method.len() > 16 {
            return None;
        }
        let declared =
            below.and_then(|path| self.terms.routes.iter().find(|it| it.find(path).is_some()));
        let is_method = |c: char| c.is_ascii_alphanumeric() || matches!(c, '/' | '.' | '_');
        let (segments, is_route) = match declared {
            Some(route) => (vec![route.to_string().split_off(1)], true),
            None if seen.is_grpc && seen.path.len() <= 200 && seen.path.chars().all(is_method) => {
                (vec![seen.path.trim_start_matches('/').into()], true)
            }
            None => (self.segments_of(below.unwrap_or(seen.path)), false),
        };
        let key = (seen.method.to_owned(), segments);
        if let Some(&position) = self.positions.get(&key) {
            return Some(position);
        }
        let (position, is_rejected) = (self.traffic.paths.len(), seen.status.is_rejection());
        if position == MAX_PATHS || is_rejected && self.rejected_paths == MAX_REJECTED_PATHS {
            return None;
        }
        self.rejected_paths += usize::from(is_rejected);
        let (method, segments) = key.clone();
        for (depth, word) in segments.iter().enumerate().filter(|_| !is_rejected && !is_route) {
            self.words.entry(segments[..depth].to_vec()).or_default().insert(word.clone());
        }
        let echoes = vec![0; segments.len()];
        self.traffic.paths.push(SeenPath {
            method,
            segments,
            is_route,
            echoes,
            ..SeenPath::default()
        });
        Some(*self.positions.entry(key).or_insert(position as u32))
    }

    fn segments_of(&self, path: &str) -> Vec<String> {
        let (mut segments, mut is_at_top) = (Vec::new(), true);
        for segment in path.strip_prefix('/').unwrap_or(path).splitn(MAX_SEGMENTS, '/') {
            let most = if is_at_top { MAX_WORDS_AT_TOP } else { MAX_WORDS };
            let has_room = |words: &HashSet<String>| words.len() < most || words.contains(segment);
            let is_word =
                is_route_word(segment, is_at_top) && self.words.get(&segments).is_none_or(has_room);
            segments.push(if is_word { segment } else { ID }.to_owned());
            is_at_top &= is_prefix(segment);
        }
        segments
    }
}

impl SeenPath {
    fn add_success(&mut self, body: &Body, room: &mut usize) {
        self.successes += 1;
        match body {
            _ if self.shape.replies == 0 && *room < RESERVED_PLACES => {}
            Body::Json(json) => {
                self.shape.add_reply(Some(json), room);
                let top = self.segments.iter().take_while(|word| is_prefix(word)).count();
                for (word, echoes) in self.segments.iter().zip(&mut self.echoes).skip(top + 1) {
                    let word = crate::names::without_extension(word);
                    *echoes += u64::from(word != ID && !word.is_empty() && has_value(json, word));
                }
            }
            Body::NotJson => self.shape.add_reply(None, room),
            Body::Unread => {}
        }
    }
}

fn has_value(json: &Value, word: &str) -> bool {
    match json {
        Value::String(text) => text.eq_ignore_ascii_case(word),
        Value::Array(elements) => elements.first().is_some_and(|first| has_value(first, word)),
        Value::Object(members) => (members.iter())
            .any(|(key, member)| !DESCRIBING.contains(&key.as_str()) && has_value(member, word)),
        _ => false,
    }
}
