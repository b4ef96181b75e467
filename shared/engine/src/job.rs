//! A command with its checked options: the one call that the command line and the functions make.

use futures::future::LocalBoxFuture;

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
    /// What was done is in [`Context::report`], also after an error. The futures are boxed here so
    /// that the jobs are compiled once, and not again for each binary.
    #[inline(never)]
    pub fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<()>> {
        match self {
            Job::Split(options) => Box::pin(split::run(context, options)),
            Job::Bundle(options) => Box::pin(bundle::run(context, options)),
            Job::Redrive(options) => Box::pin(fan::redrive(context, options)),
            Job::Fan(options) => Box::pin(fan::run(context, options)),
            Job::Status(survey) => Box::pin(operate::status(context, survey)),
            Job::Doctor(jobs) => Box::pin(operate::doctor(context, jobs)),
            Job::Repair(options) => Box::pin(operate::repair(context, options)),
            Job::Roll(options) => Box::pin(roll::run(context, options)),
        }
    }
}
