//! The progress bar, on standard error if that is a terminal.

use std::{convert::Infallible, io::IsTerminal, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use millrace_engine::Context;

/// Short work ends before a bar would show.
const DELAY: Duration = Duration::from_millis(700);

pub async fn show(context: &Context) -> Infallible {
    if !std::io::stderr().is_terminal() {
        return std::future::pending().await;
    }
    tokio::time::sleep(DELAY).await;
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length()
        .with_style(style("{spinner} {elapsed} {msg}"))
        .with_finish(ProgressFinish::AndClear);
    loop {
        let (done, total) = context.progress();
        if total > 0 {
            if bar.length().is_none() {
                bar.set_style(style("{bar:24} {percent:>3}% {elapsed} {wide_msg}"));
            }
            bar.set_length(total.max(done));
            bar.set_position(done);
        }
        let report = context.report();
        if report.objects + report.records + report.duplicates > 0 {
            bar.set_message(crate::output::summary(&report));
        }
        bar.tick();
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
}
