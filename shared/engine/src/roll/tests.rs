use std::time::Duration;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use proptest::prelude::*;

use super::{
    Layout, Topics, Worker,
    due::{Schedule, interval_has_passed},
    state::{Position, Progress, Sighting},
};

const GRACE: i64 = 300_000;

fn progress(first_run: i64, partitions: usize) -> Progress {
    Progress {
        topic_id: String::new(),
        generation: String::new(),
        layout: None,
        partitions: vec![Position::default(); partitions],
        unmarked: Default::default(),
        shelves: Vec::new(),
        marked_until: first_run,
        marked: Default::default(),
        stamp: 0,
    }
}

#[test]
fn a_partition_catches_up_with_an_earlier_watermark_that_it_has_passed() {
    let mut position = Position::default();
    let mut roll = |next, time, end| {
        position.next = next;
        position.observe(Sighting { time, end }, next);
        position.caught_up
    };
    assert_eq!(roll(5, 100, 10), None);
    assert_eq!(roll(5, 200, 20), None);
    assert_eq!(roll(15, 300, 30), Some(100));
    assert_eq!(roll(29, 400, 40), Some(100));
    assert_eq!(roll(50, 500, 50), Some(500));
}

#[test]
fn workers_share_the_partitions_out() {
    let shares = ["1/3", "2/3", "3/3"].map(|worker| worker.parse::<Worker>().unwrap().share(4));
    assert_eq!(shares, [vec![0, 3], vec![1], vec![2]]);
    assert!(["0/3", "4/3", "1/0", "1", "a/b"].iter().all(|worker| worker.parse::<Worker>().is_err()));
}

#[test]
fn topics_are_a_list_or_a_pattern() {
    assert!(matches!("b, a,b".parse(), Ok(Topics::List(names)) if names == ["a", "b"]));
    assert!(matches!("^a{1,2}".parse(), Ok(Topics::Pattern(_))));
    assert!(["logs-*", "a,", "^(", ".."].iter().all(|topics| topics.parse::<Topics>().is_err()));
}

#[test]
fn a_last_roll_in_the_far_future_holds_nothing_up() {
    let due = |last| interval_has_passed(last, 10_000, Duration::from_secs(5));
    assert_eq!(
        [None, Some(5_000), Some(5_001), Some(11_000), Some(99_000)].map(due),
        [true, true, false, false, true]
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Over the three days around one of a zone's changes, with midnight as the zone's own rules give it.
    #[test]
    fn each_midnight_makes_a_roll_due_and_each_day_is_marked_once_after_its_grace(
        zone in any::<prop::sample::Index>(),
        second in 1_330_000_000..2_300_000_000i64,
    ) {
        let mut zones: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        zones.sort();
        let name = zone.get(&zones);
        let zone = TimeZone::get(name).unwrap();
        prop_assume!(!zone.is_unknown());
        let time = Timestamp::from_second(second).unwrap();
        let change = zone.following(time).next().map_or(time, |change| change.timestamp());
        let first = zone.to_datetime(change).date() - 1.day();
        let start_of = |day: jiff::civil::Date| day.to_zoned_datetime(zone.clone()).unwrap().timestamp().as_millisecond();

        let layout = Layout { time_zone: name.clone(), ..Layout::new("s3://b/%Y-%m-%d/") };
        let template = layout.check().unwrap().template;
        let schedule = Schedule { template: &template, grace: GRACE };
        let mut progress = progress(start_of(first) + 1, 2);
        for day in first.series(1.day()).take(3) {
            let (midnight, morning) = (start_of(day + 1.day()), Some(start_of(day) + GRACE));
            prop_assert!(!schedule.passed_boundary(morning, midnight - 1));
            prop_assert!(schedule.passed_boundary(morning, midnight));
            prop_assert!(!schedule.passed_boundary(Some(midnight), midnight + GRACE - 1));
            prop_assert!(schedule.passed_boundary(Some(midnight), midnight + GRACE));

            let mut roll = |partition: usize, time| {
                progress.partitions[partition].observe(Sighting { time, end: 0 }, 0);
                progress.take_markers(&template, "t", GRACE).into_iter().map(|folder| folder.key).collect::<Vec<_>>()
            };
            prop_assert!(roll(0, midnight + GRACE).is_empty());
            prop_assert!(roll(1, midnight + GRACE - 1).is_empty());
            prop_assert_eq!(roll(1, midnight + GRACE), [format!("{day}/")]);
        }
    }
}
