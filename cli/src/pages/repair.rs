//! Why a job has stopped and the ways on, or what has been repaired.

use millrace_engine::{Report, operate::Stop};

use super::{Page, detail};

const PROBLEMS_SHOWN: usize = 10;

pub fn write(page: &mut Page, report: &Report, flags: &str) {
    for job in detail::<Vec<String>>(report, "not_stopped").unwrap_or_default() {
        page.line(0, format!("{job} is not stopped: there is nothing to repair."));
    }
    for stop in detail::<Vec<Stop>>(report, "stops").unwrap_or_default() {
        page.gap();
        page.line(0, format!("{} has stopped:", stop.job));
        write_problems(page, &stop.problems);
        page.gap();
        page.line(0, "It stays so until you run a command from here:");
        for offer in &stop.choices {
            page.gap();
            page.line(2, format!("{}{flags} {}", stop.command, offer.choice));
            page.prose(6, &offer.effect);
        }
    }
    if let Some(problems) = detail::<Vec<String>>(report, "repaired") {
        page.line(0, "Repaired:");
        write_problems(page, &problems);
        page.line(
            0,
            "The next run goes on from here. Run repair without a choice to see if anything else stops it.",
        );
    }
}

fn write_problems(page: &mut Page, problems: &[String]) {
    problems.iter().take(PROBLEMS_SHOWN).for_each(|problem| page.prose(2, &format!("{problem}.")));
    if problems.len() > PROBLEMS_SHOWN {
        page.line(2, format!("And {} more: --json lists them.", problems.len() - PROBLEMS_SHOWN));
    }
}
