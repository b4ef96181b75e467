"""The readers of `make chaos` notice each way in which exactly once can fail."""

import pytest

from tests.chaos import Failure
from tests.chaos.readers import consume
from tests.chaos.records import Count, count, lines, runs

SIZES = {1: 100, 2: 50}
FLAWED = [lines(1, 0, 30), lines(2, 0, 50), lines(1, 60, 100), lines(1, 30, 57), lines(2, 48, 50)]
ITS_COUNT = Count(records=149, lost=3, repeated=2, out_of_order=2)


def test_the_bucket_reader_counts_flaws():
    assert count(SIZES, [runs(lines(1, 0, 9) + lines(2, 0, 50) + lines(1, 9, 100))]).is_exact
    assert count(SIZES, [runs(b"".join(FLAWED))]) == ITS_COUNT


def test_the_bucket_reader_sees_each_byte():
    data = lines(1, 0, 100)
    assert not count(SIZES, [runs(data.replace(b"0000050", b"0000051") + lines(2, 0, 50))]).is_exact
    for damaged in (data[:-1], data.replace(b"0000050\n", b"0000050 ")):
        with pytest.raises(Failure):
            runs(damaged)


def test_the_java_consumer_counts_flaws(kafka, topic):
    kafka.produce(topic, b"".join(FLAWED).splitlines())
    assert count(SIZES, consume(kafka.brokers, topic).values()) == ITS_COUNT
