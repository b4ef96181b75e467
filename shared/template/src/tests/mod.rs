mod keys;
mod record_times;
mod windows;

use crate::{Calendar, Purpose, Template};

fn at(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

fn template(path: &str, calendar: Calendar) -> Template {
    Template::parse(&format!("s3://bucket/{path}"), Purpose::Records, calendar).unwrap()
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
