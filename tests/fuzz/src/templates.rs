//! Templates and times: whatever a record holds, its key is one that S3 takes, below the fixed prefix.

use std::time::Duration;

use millrace_template::{Calendar, Extension, Purpose, Template, TimeFormat, partition_values};

use crate::pick;

const ZONES: &[&str] = &["UTC", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"];

/// After the settings come lines: the template, the time format, the record's time, and its values.
pub fn check(input: &[u8]) {
    let [zone, purpose, rounding, rest @ ..] = input else { return };
    let lines: Vec<_> = rest.split(|&byte| byte == b'\n').collect();
    let [template, format, time, values @ ..] = &lines[..] else { return };
    let calendar = Calendar::new(pick(ZONES, *zone)).unwrap();
    let calendar = calendar.clone().rounded(Duration::from_secs(*rounding as u64 * 60)).unwrap_or(calendar);
    let format: TimeFormat = String::from_utf8_lossy(format).parse().unwrap_or_default();
    let time = format.read(time, &calendar).unwrap_or(1_798_847_400_000);

    let purpose = pick(&[Purpose::Records, Purpose::Bundles, Purpose::Pieces], *purpose);
    let text = format!("s3://bucket/{}", String::from_utf8_lossy(template));
    let Ok(template) = Template::parse(&text, purpose, calendar) else { return };
    let Ok(route) = template.route(time, values) else { return };
    let key =
        template.key(&route, time, "20270101000000-0123456789", Extension { format: ".log", codec: ".gz" });
    assert!(key.starts_with(template.prefix()) && key.len() <= 1024, "{key:?}");
    if purpose == Purpose::Records {
        let below = &key[template.prefix().len()..];
        assert!(below.split('/').all(|name| !["", ".", ".."].contains(&name)), "{key:?}");
        let plain = template.route(time, &[]).map_or(0, |route| route.folder.matches('/').count());
        assert!(plain == 0 || plain == key.matches('/').count(), "a value leaves its segment: {key:?}");
    }
    partition_values(&route.folder);
    if let Some(window) = template.window(time) {
        assert!((window.start..window.end).contains(&time), "{window:?} lacks {time}");
        for next in template.windows_after(time).take(2) {
            assert!(next.end > time);
            template.time_folder(next, "topic");
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "logs/%Y-%m-%d/%H%z/\nauto\n2018-02-18T01:59:59.5-02:00\n",
        "date=%Y%m%d/key=%{tenant}/%{type}_%{@id}.json\nmillis\n1325239200000\na/b\n..",
        "%{@topic}/%{@partition}/%y/%b/%e/%k%M/%{@key}\n%d/%b/%Y:%H:%M:%S %z\n10/Oct/2000:13:55:36 -0700\n_\n.",
        "b/%{@dir}/%j/%s/%%/%a%A%B%c%D%I%l%n%p%S%t\nrfc3339\n2027-01-01 00:00:00\nx",
    ];
    let settings = (0..4).map(|choice| [choice, choice, choice * 10]);
    settings.flat_map(|settings| texts.map(|text| [&settings, text.as_bytes()].concat())).collect()
}
