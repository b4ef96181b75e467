//! Flume's netcat and exec sources, and its logger.

mod exec;
mod listen;
mod logger;
mod sink;
mod tail;

use std::time::Duration;

use millrace_engine::Context;

pub use exec::exec;
pub use listen::listen;
pub use tail::tail;

/// Resolves once the run is told to stop.
async fn told_to_stop(context: &Context) {
    context.pause(Duration::MAX).await
}
