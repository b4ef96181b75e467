"""Dollars, from measured times and requests, at the list prices of us-east-1 for x86."""

from .results import Row

GB_SECOND = 0.0000166667
INVOCATION = 0.20 / 1e6
S3_READ = 0.0004 / 1000
S3_WRITE = 0.005 / 1000

GOAL_PER_TB = 0.40
SCHEDULED_PER_MONTH = 30 * 24 * 12
"""The template wakes fan, roll and bundle every five minutes."""


def of_invocation(row: Row) -> float:
    running = row.seconds * row.memory / 1024 * GB_SECOND
    return running + INVOCATION + row.reads * S3_READ + row.writes * S3_WRITE


def per_tb(row: Row) -> float:
    return of_invocation(row) * 1e12 / row.size
