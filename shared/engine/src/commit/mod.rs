//! The one commit that roll, bundle and split share.
//!
//! 1. [`Journal::open`] reads the job's state, and [`Journal::settle`] finishes what it lists.
//! 2. [`stage`] writes each output as an incomplete upload, which nobody can see.
//! 3. [`Journal::decide`] replaces the state, on the condition that nobody else has.
//! 4. [`Journal::settle`] publishes the uploads, does the follow-ups, and clears the list.

mod journal;
mod stage;

pub use journal::{Decision, Journal, Pending};
pub(crate) use stage::{PART_SIZE, PARTS_AT_ONCE, SMALL_PART};
pub use stage::{Staged, stage};
