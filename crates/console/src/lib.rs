//! What people see: the console's pages, the HTML report, and the wording that the terminal shares.
//!
//! Everything here is a pure function of its inputs. The templates escape all text.

mod chart;
mod choice;
pub mod coverage;
pub mod details;
mod digest;
mod footprints;
mod frame;
mod graph;
pub mod history;
pub mod links;
pub mod nodes;
mod parts;
pub mod plan;
pub mod run;
pub mod system;
pub mod words;

pub use choice::{Choice, Edit};
pub use digest::{Flaky, RunSummary, Scoreboard};
pub use frame::{Page, SCRIPT, STYLE, Visitor, notice, report};
use insitu_model::{Level, MEASURED, Sample, Span, Usage};
