//! The jobs and their protocols, over a store and a log that are handed in.
//!
//! A job is one future on one thread. It spawns nothing and reaches the world only through its
//! [`Context`], so dropping it is a crash and the simulation can run it whole.

pub mod bundle;
pub mod commit;
pub mod fan;
pub mod log;
pub mod operate;
pub mod roll;
pub mod split;
pub mod store;

mod ahead;
mod context;
mod error;
mod filter;
mod job;
mod location;
mod report;
mod stored;

pub use context::{Context, Deadline, Host};
pub use error::{Error, ErrorKind, Result, shell_word};
pub use filter::Filter;
pub use job::Job;
pub use location::Location;
pub use report::{Report, SetAside};
