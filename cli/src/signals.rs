//! SIGINT and SIGTERM.

use millrace_engine::{Context, Error};
use tokio::signal::unix::{SignalKind, signal};

/// The first signal asks the job to commit and stop. Returns at the second, which does not wait.
pub async fn relay(context: &Context, if_cut_short: &str) -> Error {
    let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return Error::failed("cannot listen for signals");
    };
    for _ in 0..2 {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        context.stop();
    }
    Error::failed(format!("interrupted: {if_cut_short}"))
}
