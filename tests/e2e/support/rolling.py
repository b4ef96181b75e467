"""Running roll, and looking at what it wrote."""

from datetime import datetime


class Roll:
    """roll of one topic to a path in one bucket."""

    def __init__(self, millrace, bucket, topic):
        self._millrace = millrace
        self._bucket = bucket
        self._topic = topic

    def __call__(self, path, *arguments, status=0, **options):
        """Returns the report."""
        return self.start(path, *arguments, **options).wait(status).report

    def start(self, path, *arguments, **options):
        return self._millrace.start(*self.arguments(path), *arguments, **options)

    def arguments(self, path):
        return ["roll", "--json", "--topic", self._topic, "--to", self._bucket.url(path)]


def at(time):
    """Epoch milliseconds."""
    return round(datetime.fromisoformat(time).timestamp() * 1000)


def by_folder(bucket):
    """`{folder: lines}`, of the visible objects in name order."""
    folders = {}
    for key, data in bucket.objects().items():
        folders.setdefault(key.rpartition("/")[0], []).extend(data.splitlines())
    return folders


def markers(bucket):
    """The folders that have a `_SUCCESS`."""
    keys = bucket.keys(hidden=True)
    return [key.removesuffix("/_SUCCESS") for key in keys if key.endswith("/_SUCCESS")]
