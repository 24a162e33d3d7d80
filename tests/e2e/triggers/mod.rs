//! Runs that start by themselves.

mod aftermath;
mod apply;
mod calls;
mod containers;
mod kubernetes;
mod watches;
