//! Where a value comes from, and what is said of a wrong one.

use fastrand::Rng;
use serde_json::json;

use super::{refusal, settings};
use crate::{
    Given, Setting,
    commands::{self, roll},
    common,
    setting::Shape,
};

const SECRET: &str = "hunter2secret";

fn section(command: &str, setting: &Setting) -> String {
    if setting.is_common() { String::new() } else { format!("[{command}]\n") }
}

#[test]
fn for_every_setting_a_flag_beats_the_environment_and_that_beats_the_file() {
    for command in commands::ALL {
        for setting in command.all_settings().filter(|setting| setting.name != common::CONFIG.name) {
            let (flag, variable) = (format!("--{}=flag", setting.name), setting.variable(command.name));
            let typed: &[&str] = match setting.shape {
                Shape::Positional
                    if setting.name == "source" && command.own_settings().any(|own| own.name == "job") =>
                {
                    &[command.name, "fan", "flag"]
                }
                Shape::Positional => &[command.name, "flag"],
                Shape::Trailing => &[command.name, "--", "flag"],
                _ => &[command.name, &flag],
            };
            let file = format!("{}{} = 'file'", section(command.name, setting), setting.name);
            let found = |words, variables: &[_], file: &str| {
                settings(words, variables, file).unwrap().get::<String>(setting).unwrap()
            };
            let (bare, variables) = (&[command.name][..], [(&*variable, "environment")]);
            assert_eq!(found(typed, &variables, &file).unwrap(), "flag", "{variable}");
            assert_eq!(found(bare, &variables, &file).unwrap(), "environment", "{variable}");
            assert_eq!(found(bare, &[], &file).unwrap(), "file", "{variable}");
            assert_eq!(found(bare, &[], "").as_deref(), setting.default, "{variable}");
        }
    }
}

#[test]
fn a_switch_can_be_turned_off_from_above() {
    let off = settings(&["roll", "--follow=false"], &[("MILLRACE_FOLLOW", "Yes")], "").unwrap();
    assert!(!off.switch(&common::FOLLOW).unwrap());
    let off = settings(&["roll"], &[("MILLRACE_FOLLOW", "0")], "follow = true").unwrap();
    assert!(!off.switch(&common::FOLLOW).unwrap());
}

#[test]
fn a_file_reads_the_same_however_it_is_saved() {
    let lines = [
        ("topic", &["'b,a'", "\"a, b\"", "['a', \"b\"]", "[\n  'a', # first\n  'b',\n]"][..]),
        ("to", &["'s3://b/%{@topic}/'", "\"s3://b/%{@topic}/\""]),
        ("time-zone", &["'Asia/Singapore'"]),
        ("max-size", &["'1MiB'", "'1 MiB'", "'1mib'", "1048576", "1_048_576"]),
        ("uploads", &["3", "'3'"]),
        ("flush", &["true", "'yes'", "'TRUE'", "1"]),
        ("interval", &["'90s'", "'1m 30s'", "'1min30sec'"]),
        ("from", &["2027-01-02T01:00:00Z", "'2027-01-02T09:00:00+08:00'", "2027-01-02 09:00:00"]),
    ];
    let read = |file: &str| match settings(&["roll"], &[], file).and_then(|found| roll::options(&found)) {
        Ok(options) => format!("{options:?}"),
        Err(error) => panic!("{error}\n{file}"),
    };
    let clean = read(
        &lines
            .iter()
            .fold("[roll]\n".to_owned(), |file, (name, values)| format!("{file}{name} = {}\n", values[0])),
    );
    for seed in 0..200 {
        let mut dice = Rng::with_seed(seed);
        let mut lines = lines;
        dice.shuffle(&mut lines);
        let mut pick = |choices: &[&'static str]| choices[dice.usize(..choices.len())];
        let mut file = format!(
            "{}{}\n",
            pick(&["", "\u{feff}", "\u{feff}# é\n", "\n\n"]),
            pick(&["[roll]", "[ Roll ] # ours"])
        );
        for (name, values) in lines {
            let name = name.replace('-', pick(&["-", "_"]));
            let name = if pick(&["as is", "upper"]) == "upper" { name.to_uppercase() } else { name };
            let (indent, equals, end) =
                (pick(&["", "\t", "  "]), pick(&["=", " = "]), pick(&["\n", " \n\n", " # why\n"]));
            file += &format!("{indent}{name}{equals}{}{end}", pick(values));
        }
        let file = file.replace('\n', pick(&["\n", "\r\n"]));
        assert_eq!(read(&file), clean, "seed {seed}:\n{file}");
    }
}

#[test]
fn a_variable_from_a_file_with_crlf_has_no_carriage_return() {
    let found =
        settings(&["roll"], &[("MILLRACE_ROLL_TO", "s3://b/x/\r"), ("MILLRACE_ROLL_TIME_ZONE", "\r")], "")
            .unwrap();
    assert_eq!(found.require::<String>(&roll::TO).unwrap(), "s3://b/x/");
    assert_eq!(found.require::<String>(&roll::TIME_ZONE).unwrap(), "UTC");
}

#[test]
fn a_wrong_value_is_told_with_where_it_came_from() {
    let fan = ["fan", "--topic", "t"];
    assert!(refusal(&[&fan[..], &["--lanes", "x"]].concat(), &[], "").starts_with("--lanes: \"x\""));
    assert!(refusal(&fan, &[("MILLRACE_FAN_LANES", "0")], "").starts_with("MILLRACE_FAN_LANES: \"0\""));
    assert!(
        refusal(&fan, &[], "[fan]\ntakeover = 15").starts_with("takeover under [fan] in the settings file: ")
    );
    assert!(refusal(&fan, &[], "state = 'b'").starts_with("state in the settings file: "));
    assert_eq!(refusal(&["fan"], &[], ""), "fan needs --topic or MILLRACE_FAN_TOPIC");
}

#[test]
fn a_file_with_something_out_of_place_is_refused_with_the_cause() {
    for (file, cause) in [
        (&b"[fan]\ntopc = 'a'"[..], "[fan] has no setting \"topc\""),
        (b"[fan]\nbrokers = 'a'", "above the first section"),
        (b"topic = 'a'", "\"topic\" is neither"),
        (b"[fun]\ntopic = 'a'", "\"fun\" is neither"),
        (b"kafka = 'a'", "\"kafka\" is neither"),
        (b"[fan]\n\ntopic = orders", "line 3"),
        (b"[fan]\nskip-rows = 1\nskip_rows = 2", "skip-rows is given twice"),
        (b"[fan]\ntopic.name = 'a'", "topic takes a value"),
        (b"\xff\xfe[\0f\0", "UTF-8"),
    ] {
        let message = refusal(&["fan"], &[], file);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn kafka_properties_come_weakest_first_in_any_spelling() {
    let file = "[kafka]\nsecurity.protocol = 'file'\n\"linger.ms\" = 5\nlog_level = 3";
    let words = ["fan", "-X", "security.protocol=a=b"];
    let found = settings(&words, &[("MILLRACE_KAFKA_SECURITY_PROTOCOL", "environment")], file).unwrap();
    let properties = found.kafka_properties().unwrap();
    let values = |name: &str| {
        Vec::from_iter(properties.iter().filter(|(its, _)| its == name).map(|(_, value)| &**value))
    };
    assert_eq!(values("security.protocol"), ["file", "environment", "a=b"]);
    assert_eq!((values("linger.ms"), values("log_level")), (vec!["5"], vec!["3"]));
}

#[test]
fn no_slip_in_a_file_puts_a_secret_in_a_message() {
    let file = format!(
        "brokers = 'a'\n[fan]\ntopic = 't'\n[kafka]\nsasl.password = \"{SECRET}\"\nsasl.username = 'u'\n"
    );
    let secret = file.find(SECRET).unwrap();
    let mut refused = 0;
    for seed in 0..600 {
        let mut dice = Rng::with_seed(seed);
        let mut damaged = file.clone().into_bytes();
        let places = (0..secret + 1).chain(secret + SECRET.len()..file.len());
        let at = dice.choice(Vec::from_iter(places)).unwrap();
        match dice.u8(..3) {
            0 => drop(damaged.drain(at..(at + dice.usize(1..9)).min(file.len()))),
            1 => damaged.insert(at, dice.choice(*b"\"'\\[]{}=.#\n ").unwrap()),
            _ => damaged.retain(|byte| *byte != file.as_bytes()[at]),
        }
        let outcome =
            settings(&["fan"], &[], &damaged).and_then(|found| found.kafka_properties().and(found.job()));
        if let Err(error) = outcome {
            refused += 1;
            assert!(!error.message.contains(&SECRET[3..]), "seed {seed}: {error}");
        }
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn a_property_without_its_name_is_not_repeated() {
    let error = settings(&["fan", "-X", SECRET], &[], "").unwrap().kafka_properties().unwrap_err();
    assert!(!error.message.contains(SECRET));
}

#[test]
fn an_event_has_its_commands_settings_and_cannot_redirect_the_credentials() {
    let given =
        |event: serde_json::Value| Given::from_event(&commands::fan::COMMAND, event.as_object().unwrap());
    let values =
        given(json!({"command": "fan", "skip_rows": 2, "columns": ["a", "b"], "key": null})).unwrap().values;
    assert_eq!(values, [("skip-rows", vec!["2".into()]), ("columns", vec!["a".into(), "b".into()])].into());
    for common in common::ALWAYS {
        assert!(given(json!({common.name: "x"})).is_err());
    }
}

#[test]
fn commas_part_a_list_except_inside_braces() {
    let include = &commands::reading::FILTERS[0];
    let found = settings(&["fan", "--include", "*.{a,b}, c", "--include", "d"], &[], "").unwrap();
    assert_eq!(found.list(include), ["*.{a,b}", "c", "d"]);
}
