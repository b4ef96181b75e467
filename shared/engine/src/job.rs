//! A command with its checked options: the one call that the command line and the functions make.

use crate::{Context, Result, fan};

#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub enum Job {
    Fan(fan::Options),
}

impl Job {
    /// What was done is in [`Context::report`], also after an error.
    pub async fn run(&self, context: &Context) -> Result<()> {
        match self {
            Job::Fan(options) => Box::pin(fan::run(context, options)).await,
        }
    }
}
