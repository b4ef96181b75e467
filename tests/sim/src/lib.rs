//! In-memory fakes, the contract suite and the seeded simulation.
//!
//! A scenario is an `async fn(World)` that starts runs, meddles, and asserts. [`campaign`] plays it
//! from many seeds under random faults, [`sweep`] strikes each of its requests with each fault, and
//! [`play`] runs it once without faults. `scenarios/commit.rs` shows one whole.

pub mod contract;
pub mod kafka;
pub mod s3;

mod campaign;
mod dice;
mod fault;
mod process;
mod scheduler;
mod world;

pub use campaign::{assert_repeatable, campaign, play, sweep};
pub use dice::Dice;
pub use fault::{Fault, Op, Request};
pub use process::{Outcome, Run, Setup};
pub use world::World;
