"""Counts the candidates that a device declined, so that a test cannot pass by running none of them."""

from collections import Counter

CANDIDATES = Counter()
"""By "tried" or "declined", and family, in the running test."""

LIBRARIES = "cuBLASLt", "cuDNN"
MOST_DECLINED = {"generated": 0.02, "cuBLASLt": 0.1, "cuDNN": 0.5}
LEAST_JUDGED = 100


def family(name):
    return next((library for library in LIBRARIES if name.startswith(library)), "generated")


class Tally:
    """A pytest plugin that adds up the tests' counts, from every worker."""

    def __init__(self):
        self.counts = Counter()

    def pytest_runtest_logreport(self, report):
        if report.when == "teardown":
            for name, rows in report.user_properties:
                if name == "candidates":
                    self.counts.update({(what, kind): count for what, kind, count in rows})

    def too_often(self, kind):
        tried = self.counts["tried", kind]
        return tried >= LEAST_JUDGED and self.counts["declined", kind] > MOST_DECLINED[kind] * tried

    def pytest_sessionfinish(self, session):
        if any(map(self.too_often, MOST_DECLINED)):
            session.exitstatus = session.exitstatus or 1

    def pytest_terminal_summary(self, terminalreporter):
        for kind in MOST_DECLINED:
            if tried := self.counts["tried", kind]:
                verdict = ", which is too many" * self.too_often(kind)
                terminalreporter.line(
                    f"{kind}: {self.counts['declined', kind]} of {tried} candidates declined{verdict}"
                )
