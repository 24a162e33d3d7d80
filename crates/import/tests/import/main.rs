//! Imports, checked by loading what they write.

// Helper functions of tests may panic too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod compose_files;
mod compose_gates;
mod compose_services;
mod kubernetes;
mod project;
mod secrets;
