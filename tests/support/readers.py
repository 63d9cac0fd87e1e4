"""Processes that query a run without pause, and one whose single query never ends."""

import itertools
import select
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

ENDLESS = """WITH RECURSIVE turns(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM turns)
             SELECT count(*) FROM turns, events"""


class Readers:
    def __init__(self, root, stack):
        self._root, self._stack = root, stack

    def start(self, role, number=1):
        """Returns once each has read from the run. The slow one is then inside its query."""
        command = [sys.executable, "-P", __file__, role, self._root]
        processes = []
        for _ in range(number):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._stack.enter_context(process)
            self._stack.callback(process.kill)
            processes.append(process)
        for process in processes:
            assert process.stdout.readline() == b"reading\n"
        return processes

    @staticmethod
    def finish(processes):
        """How many queries they made. Any failure or inconsistent view ends a reader with an error."""
        for process in processes:
            assert process.poll() is None, "a reader ended early"
            process.stdin.close()
        assert [process.wait(120) for process in processes] == [0] * len(processes)
        return sum(int(process.stdout.read()) for process in processes)


@contextmanager
def readers(root):
    with ExitStack() as stack:
        yield Readers(root, stack)


def _told_to_stop():
    return bool(select.select([sys.stdin], [], [], 0)[0])


def _query_without_pause(path):
    from elver.ledger.log import Log
    from elver.projections.standing import stored_standing

    log = Log(path)
    for number in itertools.count(1):
        # Every other query comes from a new connection, as those of the commands do.
        if number % 2 == 0:
            log.close()
            log = Log(path)
        with log.reading():
            outcomes = dict(log.connection.execute("SELECT outcome, count(*) FROM summaries GROUP BY 1"))
            standing = stored_standing(log)
            assert standing.seq == log.head().seq
            assert standing.next_round + (standing.open_round is not None) == sum(outcomes.values())
        if number == 1:
            print("reading", flush=True)
        if _told_to_stop():
            return number


def _query_slowly(path):
    connection, announcement = sqlite3.connect(path), ["reading"]

    def interrupts():
        if announcement:
            print(announcement.pop(), flush=True)
        return _told_to_stop()

    connection.set_progress_handler(interrupts, 100_000)
    try:
        connection.execute(ENDLESS).fetchone()
    except sqlite3.OperationalError as error:
        assert error.sqlite_errorname == "SQLITE_INTERRUPT"
    return 1


if __name__ == "__main__":
    print({"busy": _query_without_pause, "slow": _query_slowly}[sys.argv[1]](Path(sys.argv[2], "ledger.db")))
