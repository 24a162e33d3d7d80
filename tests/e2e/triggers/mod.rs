//! Runs that start by themselves.

mod aftermath;
mod apply;
mod calls;
mod canaries;
mod containers;
mod crashes;
mod hosts;
mod kubernetes;
mod watches;
