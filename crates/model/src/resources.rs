//! Amounts of CPU, memory, battery and named resources, and how people write them.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use derive_more::Deref;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{Invalid, invalid};

/// In millicores.
pub const CPU: &str = "cpu";
/// In bytes.
pub const MEMORY: &str = "memory";
/// In bytes.
pub const DISK: &str = "disk";
/// In percent of a full charge.
pub const BATTERY: &str = "battery";

/// A pebibyte: above any real amount, and low enough that sums cannot overflow.
const MAX_AMOUNT: f64 = (1u64 << 50) as f64;

/// Whole amounts by resource name. As a node's room, a resource that is absent is unlimited.
// Sorted by name, and in one allocation: each plan copies six of these for every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "BTreeMap<String, u64>")]
#[schemars(inline, with = "BTreeMap<String, u64>")]
pub struct Resources(Vec<(Cow<'static, str>, u64)>);

impl From<BTreeMap<String, u64>> for Resources {
    fn from(amounts: BTreeMap<String, u64>) -> Self {
        amounts.into_iter().collect()
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Resources {
    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| (**known).cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.find(name).ok().map(|place| self.0[place].1)
    }

    pub fn set(&mut self, name: &str, amount: u64) {
        match self.find(name) {
            Ok(place) => self.0[place].1 = amount,
            Err(place) => {
                let usual = [CPU, MEMORY, DISK, BATTERY].into_iter().find(|usual| *usual == name);
                self.0.insert(
                    place,
                    (usual.map_or_else(|| name.to_owned().into(), Cow::Borrowed), amount),
                );
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).unwrap_or(0).saturating_add(amount));
        }
    }

    /// Lowers each amount held here, stopping at zero. Unlimited resources stay unlimited.
    pub fn subtract(&mut self, other: &Self) {
        for (name, amount) in &mut self.0 {
            *amount = amount.saturating_sub(other.get(name).unwrap_or(0));
        }
    }

    /// Each resource of which `needs` asks more than this room has, as (name, needed, room).
    pub fn shortfalls<'a>(&'a self, needs: &'a Self) -> impl Iterator<Item = (&'a str, u64, u64)> {
        needs.iter().filter_map(|(name, needed)| {
            self.get(name).filter(|&room| room < needed).map(|room| (name, needed, room))
        })
    }
}

impl<N: AsRef<str>> FromIterator<(N, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, u64)>>(amounts: I) -> Self {
        let mut all = Self::default();
        amounts.into_iter().for_each(|(name, amount)| all.set(name.as_ref(), amount));
        all
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            self.iter().map(|(name, amount)| format!("{name} {}", show_amount(name, amount)));
        f.write_str(&shown.collect::<Vec<_>>().join(", "))
    }
}

/// An amount rounded for people: `250m`, `1.5Gi`, `20%`.
pub fn show_amount(resource: &str, amount: u64) -> String {
    match resource {
        CPU => format!("{amount}m"),
        BATTERY => format!("{amount}%"),
        MEMORY | DISK => [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")]
            .into_iter()
            .find(|(shift, _)| amount >> shift > 0)
            .map(|(shift, unit)| {
                format!("{}{unit}", (amount as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0)
            })
            .unwrap_or_else(|| amount.to_string()),
        _ => amount.to_string(),
    }
}

fn resource_name(written: &str) -> Result<String, Invalid> {
    let name = written.trim().to_lowercase();
    // Any name is a valid resource, so a typo such as `memroy` would otherwise limit nothing.
    let meant = match name.as_str() {
        "mem" | "ram" => Some(MEMORY),
        "cpus" | "cores" => Some(CPU),
        CPU | MEMORY | BATTERY => None,
        _ => [MEMORY, BATTERY]
            .into_iter()
            .find(|known| strsim::damerau_levenshtein(known, &name) == 1),
    };
    match meant {
        Some(meant) => Err(invalid!("`{written}` is not a resource", "did you mean `{meant}`?")),
        None => Ok(name),
    }
}

fn parse_amount(resource: &str, text: &str) -> Result<u64, Invalid> {
    let lower = text.trim().to_lowercase();
    let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
    let (number, unit) = lower.split_at(digits);
    let (scale, example) = match (resource, unit.trim()) {
        (CPU, unit) => {
            ([("", 1e3), ("m", 1.0)].iter().find(|u| u.0 == unit).map(|u| u.1), "200m or 1.5")
        }
        (BATTERY, unit) => (matches!(unit, "" | "%").then_some(1.0), "20%"),
        (_, unit) => (size_scale(unit.strip_suffix('b').unwrap_or(unit)), "64Mi, 2G or 500"),
    };
    let Some(amount) = number.parse::<f64>().ok().zip(scale).map(|(n, scale)| n * scale) else {
        return Err(invalid!(
            "`{text}` is not an amount of {resource}",
            "write one like {example}"
        ));
    };
    if amount > MAX_AMOUNT {
        return Err(invalid!("`{text}` is more {resource} than the limit of 2^50", "write less"));
    }
    Ok(if amount > 0.0 { amount.round().max(1.0) as u64 } else { 0 })
}

fn size_scale(unit: &str) -> Option<f64> {
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    ["", "k", "m", "g", "t"].iter().zip(0..).find(|(p, _)| **p == prefix).map(|(_, n)| base.powi(n))
}

fn exact_text(resource: &str, amount: u64) -> String {
    if resource == CPU { format!("{amount}m") } else { amount.to_string() }
}

/// Parses each written (resource, amount) pair, refusing a resource that is named twice.
fn parse_all<T>(
    written: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    parse: impl Fn(&str, &str) -> Result<T, Invalid>,
) -> Result<BTreeMap<String, T>, Invalid> {
    let mut all = BTreeMap::new();
    for (name, text) in written {
        let name = resource_name(name.as_ref())?;
        let amount = parse(&name, text.as_ref())?;
        if all.insert(name.clone(), amount).is_some() {
            return Err(invalid!("{name} is given twice", "keep one"));
        }
    }
    Ok(all)
}

/// Resources as people write them: `{ cpu: 200m, memory: 64Mi }`, or `cpu=2,memory=1Gi`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deref)]
pub struct Needs(pub Resources);

impl FromStr for Needs {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pairs = text.split(',').map(|pair| {
            pair.split_once('=').ok_or(invalid!("`{pair}` has no `=`", "write cpu=2,memory=1Gi"))
        });
        Ok(Self(Resources::from(parse_all(pairs.collect::<Result<Vec<_>, _>>()?, parse_amount)?)))
    }
}

impl Serialize for Needs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, exact_text(name, amount))))
    }
}

impl<'de> Deserialize<'de> for Needs {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let written = BTreeMap::<String, String>::deserialize(from)?;
        Ok(Self(Resources::from(parse_all(written, parse_amount).map_err(D::Error::custom)?)))
    }
}

impl JsonSchema for Needs {
    fn schema_name() -> Cow<'static, str> {
        "Resources".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let amount = json_schema!({ "type": ["string", "number"] });
        json_schema!({
            "type": "object",
            "properties": { CPU: amount, MEMORY: amount, DISK: amount, BATTERY: amount },
            "additionalProperties": amount,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Share {
    Amount(u64),
    Percent(f64),
}

/// What tests must leave to business on a node: amounts, or percentages of the node's total.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeepFree(BTreeMap<String, Share>);

impl KeepFree {
    /// The amounts on a node of this size, with the defaults for what is not declared.
    pub fn of(&self, total: &Resources) -> Resources {
        let amount = |(name, size): (&str, u64)| {
            let default = match name {
                MEMORY => Some(Share::Percent(2.0)),
                BATTERY => Some(Share::Percent(10.0)),
                _ => None,
            };
            Some(match self.0.get(name).copied().or(default)? {
                Share::Amount(amount) => (name.to_owned(), amount),
                Share::Percent(percent) => {
                    (name.to_owned(), (size as f64 * percent / 100.0) as u64)
                }
            })
        };
        total.iter().filter_map(amount).collect()
    }
}

fn parse_share(resource: &str, text: &str) -> Result<Share, Invalid> {
    let Some(number) = text.trim().strip_suffix('%') else {
        return parse_amount(resource, text).map(Share::Amount);
    };
    let percent = number.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent
        .map(Share::Percent)
        .ok_or(invalid!("`{text}` is not a share", "write one from 0% to 100%"))
}

impl Serialize for KeepFree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, share)| match *share {
            Share::Amount(amount) => (name, exact_text(name, amount)),
            Share::Percent(percent) => (name, format!("{percent}%")),
        }))
    }
}

impl<'de> Deserialize<'de> for KeepFree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let written = BTreeMap::<String, String>::deserialize(from)?;
        parse_all(written, parse_share).map(Self).map_err(D::Error::custom)
    }
}
