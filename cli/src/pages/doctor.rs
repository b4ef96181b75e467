//! What `doctor` tried, job by job.

use millrace_engine::operate::{Check, Outcome};

use super::Page;

pub fn write(page: &mut Page, checks: &[Check]) {
    for of_job in checks.chunk_by(|one, next| one.job == next.job) {
        page.gap();
        page.line(0, &of_job[0].job);
        for check in of_job {
            let mark = match check.outcome {
                Outcome::Ok => "ok",
                Outcome::Warning => "warning",
                Outcome::Failed => "FAILED",
            };
            page.line(2, format!("{mark:9}{}", check.check));
            check.advice.iter().for_each(|advice| page.prose(13, advice));
        }
    }
}
