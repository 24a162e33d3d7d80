//! The exact set of statuses, or of exit codes, that a step accepts.

use std::{array, fmt};

use insitu_model::step::{Action, Json, Matcher, compare::number, status_codes};

use crate::names::{Names, as_text};

const END: u16 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Codes([u128; 8]);

impl FromIterator<u16> for Codes {
    fn from_iter<I: IntoIterator<Item = u16>>(codes: I) -> Self {
        let mut set = Self::default();
        for code in codes.into_iter().filter(|code| *code < END) {
            set.0[usize::from(code / 128)] |= 1 << (code % 128);
        }
        set
    }
}

impl Codes {
    /// What a step accepts if it says nothing. `None` if the action's reply has no status.
    pub fn success(action: Action<'_>) -> Option<Self> {
        match action {
            Action::Http(_) => Some((200..300).collect()),
            Action::Grpc(_) | Action::Exec(_) | Action::Ttcn3(_) => Some([0].into_iter().collect()),
            _ => None,
        }
    }

    fn all(action: Action<'_>) -> Self {
        match action {
            Action::Http(_) => 100..END,
            Action::Grpc(_) => 0..17,
            _ => 0..256,
        }
        .collect()
    }

    /// `None` if it depends on the run.
    pub fn of(matcher: &Matcher<Json>, action: Action<'_>, names: &Names<'_>) -> Option<Self> {
        let named = |json: &Json| {
            let value = names.value(json)?;
            let choices = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            choices.iter().try_fold(Self::default(), |codes, choice| {
                Some(codes.or(status_codes(action, &as_text(choice))?.collect()))
            })
        };
        let rules = match matcher {
            Matcher::Equals(value) => return named(value),
            Matcher::Rules(rules) => rules,
        };
        let others = [rules.contains.is_some(), rules.regex.is_some(), rules.count.is_some()];
        let more = [rules.exists.is_some(), rules.kind.is_some(), rules.subset.is_some()];
        if others.contains(&true) || more.contains(&true) {
            return None;
        }
        let inner = |matcher| Self::of(matcher, action, names);
        let mut codes = rules.equals.as_ref().map_or_else(|| Some(Self::all(action)), named)?;
        let relations: [fn(&f64, &f64) -> bool; 4] = [f64::ge, f64::gt, f64::le, f64::lt];
        let bounds = [&rules.min, &rules.above, &rules.max, &rules.below];
        for (bound, holds) in bounds.into_iter().zip(relations) {
            let Some(bound) = bound else { continue };
            let bound = number(&names.value(bound)?)?.to_f64();
            codes = codes.iter().filter(|code| holds(&f64::from(*code), &bound)).collect();
        }
        if let Some(not) = &rules.not {
            codes = codes.without(inner(not)?);
        }
        for part in &rules.all_of {
            codes = codes.and(inner(part)?);
        }
        if !rules.any_of.is_empty() {
            let mut choices = rules.any_of.iter();
            codes =
                codes.and(choices.try_fold(Self::default(), |all, it| Some(all.or(inner(it)?)))?);
        }
        Some(codes)
    }

    pub fn or(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] | other.0[index]))
    }

    pub fn and(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] & other.0[index]))
    }

    pub fn without(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] & !other.0[index]))
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn is_only(self, code: u16) -> bool {
        self == [code].into_iter().collect()
    }

    fn iter(self) -> impl Iterator<Item = u16> {
        (0..END).filter(move |code| self.0[usize::from(code / 128)] >> (code % 128) & 1 == 1)
    }
}

impl fmt::Display for Codes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codes: Vec<u16> = self.iter().collect();
        let runs = codes.chunk_by(|code, next| code + 1 == *next).map(|run| match run {
            [first, .., last] if first % 100 == 0 && last - first == 99 && *first > 0 => {
                format!("{}xx", first / 100)
            }
            [first, .., last] => format!("{first} to {last}"),
            one => one.iter().map(u16::to_string).collect(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(" or "))
    }
}
