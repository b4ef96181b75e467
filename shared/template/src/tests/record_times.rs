use super::at;
use crate::{Calendar, TimeFormat};

fn read(format: &str, text: &str) -> Option<i64> {
    format.parse::<TimeFormat>().unwrap().read(text.as_bytes(), &Calendar::new("Asia/Singapore").unwrap())
}

#[test]
fn the_usual_spellings_give_the_same_instant() {
    for (format, text) in [
        ("auto", "2015-05-08T07:04:09.123Z"),
        ("auto", "2015-05-08t07:04:09.123999z"),
        ("auto", "2015-05-08 03:04:09,123-0400"),
        ("auto", " 2015-05-08 15:04:09.123 "),
        ("auto", "20150508T070409.123Z"),
        ("auto", "1431068649.1239"),
        ("auto", "1.431068649123E9"),
        ("auto", "1431068649123"),
        ("auto", "1431068649123999"),
        ("auto", "1431068649123999999"),
        ("millis", "1431068649123"),
        ("%d/%b/%Y:%H:%M:%S%.f %z", "08/May/2015:09:04:09.123 +0200"),
        ("%d.%m.%Y %H:%M:%S%.f", "08.05.2015 15:04:09.123"),
        ("%Y%m%d %H%M%S%.fZ", "20150508 070409.123Z"),
    ] {
        assert_eq!(read(format, text), Some(1_431_068_649_123), "{text}");
    }
    assert_eq!(read("auto", "2015-05-08"), Some(at("2015-05-08T00:00+08")));
    assert_eq!(read("%Y%m%d", "20150508"), Some(at("2015-05-08T00:00+08")));
    assert_eq!(read("auto", "1969-12-31T23:59:59.9999Z"), Some(-1));
    assert_eq!(read("auto", "-0.0001"), Some(-1));
}

#[test]
fn what_is_no_time_or_could_be_two_is_not_read() {
    for text in
        ["", "null", "true", "1e999", "1e300", "NaN", "2015-13-01", "20150508", "20150508070409", "5/8/2015"]
    {
        assert_eq!(read("auto", text), None, "{text}");
    }
    assert_eq!(read("seconds", "1431068649123"), None);
}

#[test]
fn a_format_that_cannot_give_a_date_is_refused() {
    for format in ["", "yyyy-MM-dd", "%H:%M", "%b %e %H:%M:%S", "%Y-%m-%d %!"] {
        assert!(format.parse::<TimeFormat>().is_err(), "{format}");
    }
}
