"""Readers in other processes never make the controller fail or wait, and never see half an append."""

import sqlite3
from contextlib import closing

from elver.ledger import events as ev
from elver.ledger.log import WAL_BYTES
from support.readers import readers

BULK = ev.MarkerSet(marker="PAUSE", user="test", note="x" * (WAL_BYTES // 4))


def test_eight_busy_readers_and_a_slow_query_never_hold_up_the_controller(make_world):
    world = make_world()
    log = world.run.history.log
    # With no patience, any wait for a reader is an error.
    log.connection.execute("PRAGMA busy_timeout = 0")
    with readers(world.root) as others:
        slow, busy = others.start("slow"), others.start("busy", 8)
        world.run.append(*[BULK] * 5)
        assert [found.outcome for found in world.play(81, 70, 82)] == ["installed", "rejected", "installed"]
        assert log.wal_bytes() > WAL_BYTES
        assert others.finish(slow) == 1
        assert world.play(83)[0].outcome == "installed"
        assert others.finish(busy) >= 8
    world.play(84)
    assert log.wal_bytes() <= WAL_BYTES
    assert world.run.history.audit()[1] == []


def test_the_write_ahead_log_starts_afresh_although_some_reader_is_always_reading(make_world):
    world = make_world()
    log = world.run.history.log
    with closing(sqlite3.connect(log.path, isolation_level=None)) as reader:

        def query_again():
            reader.executescript("BEGIN; SELECT count(*) FROM events")

        for _ in range(6):
            query_again()
            world.run.append(BULK)
        assert log.wal_bytes() > WAL_BYTES

        world.probe.verdict = "busy"
        for _ in range(2):
            query_again()
            world.controller.step()
        query_again()
        world.run.append(ev.Resumed(user="test"))
        assert log.wal_bytes() <= WAL_BYTES
