//! What the functions share: event shapes, the deadline, metrics, and the loop around a handler.

mod deadline;
mod event;
mod metrics;
mod notification;
mod packed;
mod serve;
mod stack;

pub use event::{Event, LaneEnd};
pub use notification::{Batch, Message};
pub use serve::{Invocation, serve};
