"""Runs the commands that the manual's pages on fan and split show."""

import re
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "expected"),
    [("fan.md", {"orders": 4, "customers": 2}), ("split.md", {"orders": 2, "events": 3})],
)
def test_the_examples_run(millrace, bucket, kafka, topic, tmp_path, page, expected):
    bucket.put("orders/a b.json", '{"id":1}\n{"id":2}\n')
    bucket.put("exports/rows.csv", "id,name\n1,a\n")
    bucket.put("legacy/b.csv", b"name\ncaf\xe9\nok\n")
    (tmp_path / "big.ndjson").write_text("{}\n" * 3)
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        ours = line.replace("s3://landing/", bucket.url()).replace("--topic ", f"--topic {topic}-")
        program, *arguments = shlex.split(ours, comments=True)
        assert program == "millrace"
        millrace(*arguments, status=3 if "# status 3" in line else 0)
    assert {name: len(kafka.read(f"{topic}-{name}")) for name in expected} == expected
