//! A command with its checked options: the one call that the command line and the functions make.

use crate::{Context, Result, bundle, fan, operate, roll, split};

pub enum Job {
    Bundle(bundle::Options),
    Fan(fan::Options),
    Redrive(fan::Options),
    Split(split::Options),
    Roll(roll::Options),
    Status(Box<operate::Survey>),
    Doctor(Box<operate::Doctor>),
    Repair(operate::Repair),
}

impl Job {
    /// What was done is in [`Context::report`], also after an error.
    pub async fn run(&self, context: &Context) -> Result<()> {
        match self {
            Job::Split(options) => Box::pin(split::run(context, options)).await,
            Job::Bundle(options) => Box::pin(bundle::run(context, options)).await,
            Job::Redrive(options) => Box::pin(fan::redrive(context, options)).await,
            Job::Fan(options) => Box::pin(fan::run(context, options)).await,
            Job::Status(survey) => Box::pin(operate::status(context, survey)).await,
            Job::Doctor(jobs) => Box::pin(operate::doctor(context, jobs)).await,
            Job::Repair(options) => Box::pin(operate::repair(context, options)).await,
            Job::Roll(options) => Box::pin(roll::run(context, options)).await,
        }
    }
}
