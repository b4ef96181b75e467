//! How `repair` and `doctor` find the jobs.

use millrace_engine::{Job, operate::Subject};

use super::{refusal, settings};

const FILE: &str = "
    [fan]
    topic = 'orders'
    pointers = 'inbox'
    [roll]
    topic = '^ev'
    to = 's3://lake/%{@topic}/%Y/'
    name = 'cold'
";

fn subjects(words: &[&str]) -> Vec<String> {
    let Ok(Job::Repair(repair)) = settings(words, &[], FILE).unwrap().job() else { panic!("{words:?}") };
    let tell = |subject: &Subject| match subject {
        Subject::Fan(fan) => format!("fan from {}", fan.target.pointers),
        Subject::Roll(roll) => format!("roll {:?} in {}", roll.name, roll.state),
        Subject::Split(_) | Subject::Bundle(_) => unreachable!(),
    };
    repair.subjects.iter().map(tell).collect()
}

#[test]
fn repair_takes_the_rest_from_the_job_of_that_topic() {
    let (fan, roll) = ("fan from inbox", "roll Some(\"cold\") in s3://lake/_millrace/");
    assert_eq!(subjects(&["repair"]), [fan, roll]);
    assert_eq!(subjects(&["repair", "fan", "--topic", "orders"]), [fan]);
    assert_eq!(subjects(&["repair", "--topic", "events"]), [roll]);
}

#[test]
fn a_job_on_another_topic_has_no_say() {
    assert_eq!(subjects(&["repair", "fan", "--topic", "other"]), ["fan from other.pointers"]);
    assert_eq!(
        subjects(&["repair", "roll", "--topic", "other", "--state", "s3://b/s/"]),
        ["roll None in s3://b/s/"]
    );
    assert!(refusal(&["repair", "roll", "--topic", "other"], &[], FILE).contains("--state"));
}

#[test]
fn a_choice_that_is_kept_in_the_settings_is_refused() {
    assert!(refusal(&["repair", "fan"], &[("MILLRACE_REPAIR_ACCEPT", "true")], FILE).contains("each time"));
    assert!(
        refusal(&["repair", "fan"], &[], format!("{FILE}[repair]\nfrom = 'latest'")).contains("each time")
    );
}
