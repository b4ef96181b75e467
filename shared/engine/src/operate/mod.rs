//! What an operator asks of the jobs: `status`, `doctor` and `repair`.
//!
//! Each job knows its own state and faults. This gathers them, and puts them into words.

mod choices;
mod doctor;
mod repair;
mod status;

pub use choices::{Choice, Offer, Stop};
pub use doctor::{Check, Doctor, Outcome, doctor};
pub use repair::{Repair, Subject, repair};
pub use status::{Overview, Survey, TopicStatus, status};

use serde::Serialize;

use crate::{Context, Location, roll};

/// Where a roll job keeps the state of its topics.
#[derive(Clone, Debug)]
pub struct Archives {
    pub topics: roll::Topics,
    pub name: Option<String>,
    pub state: Location,
}

fn report(context: &Context, name: &str, value: &impl Serialize) {
    context.tally(|report| drop(report.details.insert(name.to_owned(), serde_json::json!(value))));
}
