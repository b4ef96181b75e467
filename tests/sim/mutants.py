"""Takes each rule in `rules.toml` out of the engine in turn, and checks that the simulation fails.

The edits go into a scratch copy of the project, all at once, each behind a switch. So it is built
once, and the shipped code has no switches. Arguments choose rules by a part of their text.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import TypedDict

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / "target/mutants"
ENGINE = "shared/engine/src"
HISTORIES = 2000
SWITCH = """
fn removed(rule: usize) -> bool {
    static RULE: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("REMOVED_RULE").ok()?.parse().ok());
    *RULE == Some(rule)
}
"""


class Rule(TypedDict):
    text: str
    test: str
    edits: list[list[str]]


def edited_sources(rules: list[Rule]) -> dict[str, str]:
    sources = {"lib.rs": "#![allow(unused)]\n" + (ROOT / ENGINE / "lib.rs").read_text() + SWITCH}
    for number, rule in enumerate(rules):
        for name, old, new in rule["edits"]:
            text = sources.get(name) or (ROOT / ENGINE / name).read_text()
            found = list(re.finditer(r"\s*".join(map(re.escape, old.split())), text))
            if len(found) != 1:
                sys.exit(f"{rule['text']}: {name} has {len(found)} places that read `{old}`")
            new = new.replace("REMOVED", f"crate::removed({number})").replace("$0", found[0][0])
            sources[name] = text[: found[0].start()] + new + text[found[0].end() :]
    return {f"{ENGINE}/{name}": text for name, text in sources.items()}


def build(rules: list[Rule]) -> str:
    edited = edited_sources(rules)
    (SCRATCH / "source").mkdir(parents=True, exist_ok=True)
    for name in ["Cargo.toml", "Cargo.lock"]:
        shutil.copy2(ROOT / name, SCRATCH / "source")
    for name in ["cli", "functions", "shared", "tests"]:
        shutil.rmtree(SCRATCH / "source" / name, ignore_errors=True)
        shutil.copytree(ROOT / name, SCRATCH / "source" / name)
    for name, text in edited.items():
        (SCRATCH / "source" / name).write_text(text)
    command = ["cargo", "test", "--workspace", "--test=simulation", "--no-run"]
    command += [f"--target-dir={SCRATCH}", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=SCRATCH / "source", stdout=subprocess.PIPE, check=True)
    programs = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return str(next(filter(None, programs)))


def first_failure(program: str, test: str, **settings: int) -> tuple[int, str] | None:
    variables = os.environ | {name: str(value) for name, value in settings.items()}
    run = subprocess.run([program, "--exact", test], env=variables, capture_output=True, text=True)
    failure = re.search(r"panicked at .*\n(.*)(?s:.*)\nseed (\d+) failed", run.stdout)
    return failure and (int(failure[2]), failure[1])


def catch(program: str, number: int, test: str) -> str | None:
    """How the test failed without the rule, if it did."""
    failure = first_failure(
        program, test, REMOVED_RULE=number, SIM_SEED=0, SIM_HISTORIES=HISTORIES, RUST_BACKTRACE=0
    )
    if failure is None:
        return None
    seed, message = failure
    if first_failure(program, test, SIM_SEED=seed, SIM_HISTORIES=1):
        sys.exit(f"seed {seed} of {test} fails with every rule in place")
    return f"seed {seed}: {message[:70]}"


def main() -> None:
    rules: list[Rule] = tomllib.loads((ROOT / "tests/sim/rules.toml").read_text())["rule"]
    program, missed = build(rules), 0
    for number, rule in enumerate(rules):
        if sys.argv[1:] and not any(part in rule["text"] for part in sys.argv[1:]):
            continue
        caught = catch(program, number, rule["test"])
        missed += caught is None
        print(f"{rule['text']} | {rule['test']} | {caught or 'MISSED'}", flush=True)
    sys.exit(f"{missed} removals went unnoticed" if missed else 0)


if __name__ == "__main__":
    main()
