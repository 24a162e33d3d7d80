//! A trial is one attempt at one test, under one token. Nothing here does I/O or reads a clock.
//!
//! The coordinator stores a [`Trial`], and carries out the commands of its [`Machine`]. Each agent
//! gets its [`Share`] once, and asks its [`OrderLog`] which orders to execute.

mod evidence;
mod judge;
mod machine;
mod order;
mod order_log;
mod probe;
mod share;
mod trial;
mod unmarked;
mod ways;

pub use evidence::{Evidence, HoldReport, Report, TagLoss};
pub use judge::{Findings, judge, marks_for};
pub use machine::{Call, Command, Event, Machine};
pub use order::{Answer, Order, Refusal, RefusalKind};
pub use order_log::{Accepted, OrderLog};
pub use probe::{Broken, Probe, Shown};
pub use share::{
    CopyPlace, CopyShare, GateShare, NamedAddress, NodeLimits, ProbeShare, Share, Target,
    TesterShare,
};
pub use trial::Trial;
