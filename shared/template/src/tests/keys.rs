use std::time::Duration;

use proptest::prelude::*;

use super::{seeded, template};
use crate::*;

const FRIDAY: i64 = 1_431_068_649_123;
const GZIP: Extension = Extension { format: ".log", codec: ".gz" };

fn key(path: &str, values: &[&[u8]], extension: Extension) -> String {
    let template = template(path, Calendar::default());
    template.key(&template.route(FRIDAY, values).unwrap(), FRIDAY, "ID", extension)
}

fn refusal(text: &str) -> String {
    Template::parse(text, Purpose::Records, Calendar::default()).unwrap_err().to_string()
}

#[test]
fn escapes_are_flumes() {
    let all = "%Y %y %m %n %d %e %j %H %k %I %l %M %S %a %A %b %B %p|%c|%z %s %t %%|%D/";
    let shown = "2015 15 05 5 08 8 128 07 7 07 7 04 09 Fri Friday May May AM|Fri May 8 07:04:09 2015|\
                 +0000 1431068649 1431068649123 %|05/08/15/ID.log.gz";
    assert_eq!(key(all, &[], GZIP), shown);
    let host = crate::host::name().unwrap();
    assert_eq!(key("h=%[LocalHost]/", &[], GZIP), format!("h={host}/ID.log.gz"));
}

#[test]
fn rounding_is_on_the_wall_clock() {
    for (zone, seconds, folder) in [
        ("UTC", 5, "07:04:05 1431068645 1431068649123/"),
        ("UTC", 600, "07:00:00 1431068400 1431068649123/"),
        ("UTC", 6 * 3600, "06:00:00 1431064800 1431068649123/"),
        ("Asia/Kathmandu", 7 * 60, "12:49:00 1431068640 1431068649123/"),
        ("Asia/Kathmandu", 3600, "12:00:00 1431065700 1431068649123/"),
    ] {
        let calendar = Calendar::new(zone).unwrap().rounded(Duration::from_secs(seconds)).unwrap();
        assert_eq!(template("%H:%M:%S %s %t/", calendar).route(FRIDAY, &[]).unwrap().folder, folder);
    }
    for seconds in [0, 90, 90 * 60, 25 * 3600] {
        assert!(Calendar::default().rounded(Duration::from_secs(seconds)).is_err());
    }
}

#[test]
fn the_id_goes_before_the_extension() {
    for (path, name) in [
        ("", "ID.log.gz"),
        (".gz", "ID.gz"),
        (".json", "ID.json.gz"),
        ("%{type}_log.json", "click_log-ID.json.gz"),
        ("app.v1.json.gz", "app.v1-ID.json.gz"),
        ("part-.csv", "part-ID.csv.gz"),
        ("%H%M", "0704-ID.log.gz"),
        ("%{@id}.%{type}.txt", "ID.click.txt.gz"),
        ("a//b/%{type}", "a/b/click-ID.log.gz"),
    ] {
        assert_eq!(key(path, &[b"click"], GZIP), name);
    }
    assert_eq!(key("%{@id}-%{type}", &[b"x.gz"], Extension::default()), "ID-x%2Egz");
    let id = Id {
        stamp: Calendar::new("Asia/Singapore").unwrap().stamp(FRIDAY),
        commit: 42,
        writer: !0,
        object: 3,
    };
    assert_eq!(id.to_string(), "20150508150409-00000042-ffffffffffff-00003");
}

#[test]
fn values_are_escaped_as_hive_does() {
    let cases: [(&str, &[u8], &str); 11] = [
        ("k=%{k}/", b"../a/b", "k=..%2Fa%2Fb/"),
        ("k=%{k}/", b"", "k=__HIVE_DEFAULT_PARTITION__/"),
        ("k=%{k}/", "a b+}é_".as_bytes(), "k=a b+}é_/"),
        ("k=%{k}/", b"\"#%'*:=?\\{[]^\n\x7f\xff", "k=%22%23%25%27%2A%3A%3D%3F%5C%7B%5B%5D%5E%0A%7F%FF/"),
        ("%{k}/", b"", "unknown/"),
        ("%{k}/", b"..", "%2E./"),
        ("%{k}/", b" ..", " %2E./"),
        ("%{k}/", b"_SUCCESS", "%5FSUCCESS/"),
        ("%{k}/", b"a._COPYING_", "a%2E_COPYING_/"),
        (".%{k}/", b".", ".%2E/"),
        ("%{k}-", b"_a", "%5Fa-"),
    ];
    for (path, value, start) in cases {
        assert_eq!(key(path, &[value], GZIP), format!("{start}ID.log.gz"));
    }
    let values = partition_values("t/Day=1/x/k=a%2Fb/");
    assert_eq!(values, [("day".into(), "1".into()), ("k".into(), "a/b".into())]);
}

#[test]
fn a_refusal_marks_the_place() {
    assert!(refusal("s3://b/é/%Q/").ends_with("\n  s3://b/é/%Q/\n           ^^"));
    for (text, why) in [
        ("b/%Y/", "begins with s3://"),
        ("s3://%{b}/x/", "bucket's name"),
        ("s3://b/100%", "%%"),
        ("s3://b/%2F/", "no such escape"),
        ("s3://b/%{k/", "no closing }"),
        ("s3://b/%{}/", "between the braces"),
        ("s3://b/%{@offset}/", "built-in fields"),
        ("s3://b/%{@dir}/", "only bundle"),
        ("s3://b/%{@id}/x", "in the file name"),
        ("s3://b/%[mac]/", "%[localhost]"),
        ("s3://b/a/../", ". or .."),
        ("s3://b/_%Y.log", "skip a file"),
        (&format!("s3://b/{}/", "x".repeat(256)), "longer than"),
    ] {
        assert!(refusal(text).contains(why), "{}", refusal(text));
    }
    assert!(Calendar::new("Mars/Olympus").is_err());
}

#[test]
fn a_bundle_keeps_its_folder() {
    for (text, dir, folder) in [
        ("s3://b/out/%Y/", "day=a%2Fb/c/", "out/2015/day=a%2Fb/c/"),
        ("s3://b/out/%{@dir}/%Y/", "", "out/2015/"),
        ("s3://b/out/%{@dir}/%Y/", "a/..", "out/a/%2E./2015/"),
    ] {
        let template = Template::parse(text, Purpose::Bundles, Calendar::default()).unwrap();
        assert_eq!(template.prefix(), "out/");
        assert_eq!(template.route(FRIDAY, &[dir.as_bytes()]).unwrap().folder, folder);
    }
    assert!(Template::parse("s3://b/%{k}/", Purpose::Bundles, Calendar::default()).is_err());
}

#[test]
fn topics_are_separated_only_above_the_marker() {
    for (path, separated) in
        [("%{@topic}/%Y/", true), ("%{@topic}/", true), ("%Y/%{@topic}/", false), ("%{@topic}.log", false)]
    {
        assert_eq!(template(path, Calendar::default()).separates_topics(), separated, "{path}");
    }
}

fn awkward_value() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        "[./_ =%a]{0,4}".prop_map(String::into_bytes),
        prop::collection::vec(any::<u8>(), 0..100),
        (0..1500usize).prop_map(|length| vec![b'x'; length]),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_value_leaves_or_hides_its_segment(a in awkward_value(), b in awkward_value()) {
        let template = template("lake/%{a}/b=%{b}/%{b}%{a}", Calendar::default());
        let Ok(route) = template.route(FRIDAY, &[&a, &b]) else {
            prop_assert!(a.len() + b.len() > 55);
            return Ok(());
        };
        let key = template.key(&route, FRIDAY, Id { stamp: 0, commit: 0, writer: 0, object: 0 }, GZIP);
        let segments: Vec<_> = key.split('/').collect();
        prop_assert_eq!(segments.len(), 4);
        prop_assert!(segments.iter().all(|name| !name.starts_with(['.', '_']) && (1..=255).contains(&name.len())));
        if let Ok(text) = str::from_utf8(&b) && !b.is_empty() {
            prop_assert_eq!(partition_values(&route.folder), [("b".to_owned(), text.to_owned())]);
        }
    }

    #[test]
    fn any_text_is_refused_or_renders(text in "[%{}@/._YDcdi\\[\\]aé ]{0,12}") {
        if let Ok(template) = Template::parse(&format!("s3://b/{text}"), Purpose::Records, Calendar::default()) {
            let key = template.key(&template.route(FRIDAY, &[]).unwrap(), FRIDAY, "ID", GZIP);
            prop_assert!(key.starts_with(template.prefix()) && key.contains("ID") && !key.contains("//"));
        }
    }

    #[test]
    fn the_router_agrees_with_the_template(
        path in prop::sample::select(&["%Y%m%d/%H/", "%H/%{a}", "%{a}/%Y%j/%{b}", "x/", "%H.log"][..]),
        records in prop::collection::vec(
            (prop_oneof![9 => 1_793_500_000_000..1_793_600_000_000i64, 1 => any::<i64>()], "[ab]?", "[ab]?"),
            1..20,
        ),
    ) {
        let template = template(path, Calendar::new("America/New_York").unwrap());
        let (mut router, mut values) = (Router::new(template.clone()), Values::default());
        for (time, a, b) in records {
            let given = &[a.as_bytes(), b.as_bytes()][..template.fields().len()];
            values.clear();
            given.iter().for_each(|value| values.push(value));
            let routed = router.route(time, &mut values).map(|index| router.routes()[index].clone());
            prop_assert_eq!(routed, template.route(time, given));
        }
        let routes = router.routes();
        prop_assert!((0..routes.len()).all(|index| !routes[..index].contains(&routes[index])));
    }
}
