"""The built binaries on real servers under faults, counted by readers that are not millrace's."""


class Failure(Exception):
    """A guarantee did not hold, or the work did not finish."""
