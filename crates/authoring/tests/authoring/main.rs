//! The review of tests, and imports and advice, checked by loading what they write.

// Helper functions of tests may panic too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod advice;
mod compose_files;
mod compose_gates;
mod compose_services;
mod generate;
mod kubernetes;
mod project;
mod review;
mod secrets;
