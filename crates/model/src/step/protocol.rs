//! What every kind of step that talks to a component must say about itself.
//!
//! To add one: implement [`Protocol`] in a new file, add it to `Step` and `Action` in `mod.rs`, and
//! give the tester an adapter for it.

use std::{fmt::Display, path::Path};

use super::TemplateVisitor;
use crate::Checker;

/// `Display` gives the action as written, with its holes unfilled, and so without secrets.
pub trait Protocol: Display {
    /// Isolation is chosen by this alone, so it has no default.
    fn access(&self) -> Access;

    fn reply(&self) -> ReplyKind;

    /// Visits every template, so that undefined variables and missing secrets are found early.
    fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>);

    fn validate(&self, checker: &mut Checker);

    /// Files and folders that are sent to the agent.
    fn files(&self) -> Vec<&Path> {
        Vec::new()
    }

    /// The schemes of the addresses that it can go to. None means any.
    fn schemes(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it would change a live component for certain, so that no declaration lets it go there.
    fn needs_copy(&self) -> bool {
        false
    }

    /// The variables that only this kind of step has.
    fn variables(&self) -> &'static [&'static str] {
        &[]
    }
}

/// What an action does to its component's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It may write, and the write carries the test's tag.
    TaggedWrite,
    /// It may write without the tag, so it may only go to a copy.
    UntaggedWrite,
}

/// What comes back, which decides what `expect` and `capture` may look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    Nothing,
    /// Only a body.
    Body,
    /// The rows of a statement that succeeded, as JSON.
    Rows,
    /// A status, headers and a body, over HTTP.
    Response,
    /// Headers and a body, in reply to a message.
    Answer,
    /// Headers and a body. The step waits for it, and sends no request.
    Message,
    /// The exit code and output of a program, which reaches the component through a tagging proxy.
    ProgramOutput,
    /// The test cases of such a program.
    ProgramCases,
}
