//! The help, and `docs/settings.md`, which is made here.

use std::fmt::Write;

use crate::{Setting, command_line, commands, common};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test --workspace --lib settings_page";

const OPENING: &str = r#"# Settings

A setting has one name. roll's `--time-zone` is the variable `MILLRACE_ROLL_TIME_ZONE`, or `time-zone` under
`[roll]` in the file given with `--config`. A flag beats the environment, and that beats the file. The
functions take the same variables.

```toml
brokers = "kafka-1:9092,kafka-2:9092"

[kafka]
compression.type = "zstd"

[fan]
source = "s3://landing/orders/"
topic = "orders"
```

- Sizes read `128MiB` or `1GB`, and durations `30s` or `1h`. A list has commas, or its flag is repeated.
- A switch is `true` or `false`; `--flush=false` overrules the environment. An empty variable counts as unset.
- `-X key=value`, `MILLRACE_KAFKA_<KEY>` with `_` for `.`, and `[kafka]` set librdkafka's properties. Those that
  the guarantees rest on are refused.
- S3 is set up the standard AWS way. Another store needs only `AWS_ENDPOINT_URL`.
- repair takes its choice only as a flag, or in an event: one that is kept in a variable or the file is refused.
- `MILLRACE_LOG` is `error`, `warn`, `info` or `debug`.

## Common

These stand above the file's first section.
"#;

fn write_table<'a>(page: &mut String, command: &str, settings: impl Iterator<Item = &'a Setting>) {
    page.push_str("\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n");
    for setting in settings {
        let flag = match setting.flag() {
            flag if flag == setting.placeholder || setting.placeholder.is_empty() => flag,
            flag => format!("{flag} {}", setting.placeholder),
        };
        let default = setting.default.map(|default| format!("`{default}`")).unwrap_or_default();
        let help: String = setting
            .help
            .chars()
            .flat_map(|each| "|<_*".contains(each).then_some('\\').into_iter().chain([each]))
            .collect();
        writeln!(page, "| `{flag}` | `{}` | {default} | {help}. |", setting.variable(command)).unwrap();
    }
}

#[test]
fn the_settings_page_is_current() {
    let mut page = format!("<!-- Made from the declarations in shared/config: {REGENERATE} -->\n{OPENING}");
    write_table(&mut page, "", common::ALL.iter());
    for command in commands::ALL {
        writeln!(
            page,
            "\n## {}\n\n{}.\n\n```sh\n{}\n```",
            command.name,
            command.about,
            command.examples.join("\n")
        )
        .unwrap();
        write_table(&mut page, command.name, command.own_settings().filter(|setting| !setting.is_common()));
        let shared = command.own_settings().filter(|setting| setting.is_common());
        let shared: Vec<_> = shared.map(|setting| format!("`{}`", setting.flag())).collect();
        if !shared.is_empty() {
            writeln!(page, "\nIt also takes {}.", shared.join(" and ")).unwrap();
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page,
        "docs/settings.md is out of date: run {REGENERATE}"
    );
}

#[test]
fn the_command_line_is_consistent() {
    command_line().debug_assert();
}

#[test]
fn each_example_is_taken() {
    for command in commands::ALL {
        for example in command.examples {
            let mut quoted = false;
            let is_gap = |character| {
                quoted ^= character == '\'';
                character == ' ' && !quoted
            };
            let words = example.split(is_gap).filter(|word| !word.is_empty());
            let words =
                words.take_while(|word| !["#", "|", ">"].contains(word)).map(|word| word.trim_matches('\''));
            let words: Vec<_> = words.collect();
            assert_eq!(words[..2], ["millrace", command.name]);
            if command.job.is_none() || words.contains(&"--config") {
                command_line().try_get_matches_from(words).expect(example);
            } else {
                super::settings(&words[1..], &[], "").unwrap().job().map(drop).expect(example);
            }
        }
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_alarm() {
    let read =
        |path| std::fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (template, runbook) = (read("infra/template.yaml"), read("docs/runbook.md"));
    let entries: Vec<_> = runbook
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .flat_map(|names| names.split(", "))
        .collect();
    let alarms: Vec<_> = template
        .lines()
        .filter_map(|line| line.trim().strip_prefix("AlarmName: !Sub ${AWS::StackName}-"))
        .collect();
    assert_eq!(alarms.len(), template.matches("Type: AWS::CloudWatch::Alarm").count());
    for alarm in alarms {
        assert!(entries.contains(&alarm), "docs/runbook.md lacks {alarm}");
    }
}
