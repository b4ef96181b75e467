use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::{at, seeded, template};
use crate::*;

fn window(path: &str, zone: &str, time: &str) -> Window {
    template(path, Calendar::new(zone).unwrap()).window(at(time)).unwrap()
}

#[test]
fn a_day_has_as_many_hours_as_its_zone_gives_it() {
    for (zone, time, start, hours) in [
        ("Asia/Singapore", "2027-01-01T23:59:59.999+08", "2027-01-01T00:00+08", 24.0),
        ("America/New_York", "2026-11-01T23:30-05", "2026-11-01T00:00-04", 25.0),
        ("America/Sao_Paulo", "2017-10-15T12:00-02", "2017-10-15T01:00-02", 23.0),
        ("Australia/Lord_Howe", "2026-10-04T12:00+11", "2026-10-04T00:00+10:30", 23.5),
        // The clock went from 00:01 back to 23:01, into the day before.
        ("America/St_Johns", "2006-10-28T12:00-02:30", "2006-10-28T00:00-02:30", 25.0),
    ] {
        let day = window("%Y-%m-%d/", zone, time);
        assert_eq!((day.start, (day.end - day.start) as f64 / 3.6e6), (at(start), hours), "{zone}");
    }
}

#[test]
fn a_repeated_minute_ends_after_its_second_pass_unless_the_folder_tells_them_apart() {
    let first_pass = "2026-11-01T01:10-04";
    assert_eq!(window("%Y%m%d%H%M/", "America/New_York", first_pass).end, at("2026-11-01T01:11-05"));
    assert_eq!(window("%Y%m%d%H%M%z/", "America/New_York", first_pass).end, at("2026-11-01T01:11-04"));
}

#[test]
fn a_day_that_a_zone_skipped_has_no_window() {
    let template = template("%{@topic}/%Y-%m-%d/%{k}/", Calendar::new("Pacific/Apia").unwrap());
    let days = template.windows_after(at("2011-12-29T12:00-10")).take(2);
    let folders: Vec<_> = days.map(|day| template.time_folder(day, "t").unwrap()).collect();
    assert_eq!(folders, ["t/2011-12-29/", "t/2011-12-31/"]);
}

#[test]
fn the_time_folder_is_the_deepest_with_an_escape() {
    let template = template("k=%{k}/%Y/m%m/x/%d.log", Calendar::default());
    let route = template.route(at("2027-02-03T00:00Z"), &[b"a"]).unwrap();
    let february = Window { start: at("2027-02-01T00:00Z"), end: at("2027-03-01T00:00Z") };
    assert_eq!(route.time_folder(), Some(("k=a/2027/m02/", february)));
    assert_eq!(template.time_folder(february, "t"), None);
}

#[test]
fn a_folder_that_comes_round_again_has_no_window() {
    for path in ["x/", "%Y.log", "%H/", "%m/%d/", "%Y/%d/", "%Y/%m/%a/", "%Y%m%d/%I/", "%t/"] {
        assert_eq!(template(path, Calendar::default()).window(0), None, "{path}");
    }
}

/// A zone, and a time within two days of one of its changes between 1960 and 2045.
fn near_a_change() -> impl Strategy<Value = (String, i64)> {
    let mut zones: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
    zones.sort();
    let near = prop_oneof![-7_200_000..7_200_000i64, -172_800_000..172_800_000i64];
    (prop::sample::select(zones), -315_619_200..2_366_841_600i64, near).prop_map(|(zone, second, near)| {
        let time = Timestamp::from_second(second).unwrap();
        let change =
            jiff::tz::TimeZone::get(&zone).unwrap().preceding(time).next().map(|change| change.timestamp());
        (zone, change.unwrap_or(time).as_millisecond() + near)
    })
}

const PATHS: &[&str] = &[
    "%Y/",
    "%Y/%m/",
    "%Y-%m-%d/",
    "%y%j%z/",
    "%Y%m%d/%p/",
    "%Y%m%d/%H/",
    "%Y%m%d/%H%z/",
    "%Y%m%d/%H%M/",
    "%s/",
];

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_folder_shows_the_zones_own_date_and_hour((zone, time) in near_a_change()) {
        let zoned = Timestamp::from_second(time.div_euclid(1000)).unwrap().in_tz(&zone).unwrap();
        let route = template("%Y-%m-%d/%H%M%S/", Calendar::new(&zone).unwrap()).route(time, &[]).unwrap();
        prop_assert_eq!(route.folder, zoned.strftime("%Y-%m-%d/%H%M%S/").to_string());
    }

    #[test]
    fn a_window_holds_all_of_its_folder_and_is_listed_once(
        (zone, time) in near_a_change(),
        path in prop::sample::select(PATHS),
        round in prop::sample::select(&[1, 7 * 60, 600, 3600, 5 * 3600, 24 * 3600][..]),
    ) {
        let calendar = Calendar::new(&zone).unwrap().rounded(Duration::from_secs(round)).unwrap();
        let template = template(path, calendar);
        let folder = |time| template.route(time, &[]).unwrap().folder;
        let (own, window) = (folder(time), template.window(time).unwrap());
        prop_assert!((window.start..window.end).contains(&time));
        prop_assert_eq!(&folder(window.start), &own);
        prop_assert_eq!(&folder(window.end - 1), &own);
        for beyond in [0, 1_800_000, 3_540_000, 3_599_999, 7_199_999] {
            prop_assert_ne!(&folder(window.end + beyond), &own);
            prop_assert_ne!(&folder(window.start - 1 - beyond), &own);
        }
        let listed: Vec<_> = template.windows_after(time).take_while(|next| next.end <= window.end).collect();
        prop_assert_eq!(listed.last(), Some(&window));
        prop_assert!(listed.is_sorted_by(|a, b| a.end < b.end));
    }
}
