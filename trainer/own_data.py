"""Calls a deployment's own `TrainingData` from a thread, so that a hung database cannot hang the run."""

import threading
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import Any

from ..ledger.errors import Refusal
from ..ledger.policy import Policy
from .data.interface import TrainingData
from .data.source import Answer, DataSource

WATCH_SECONDS = 0.25

_Calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class WatchedSource(DataSource):
    """A call cannot be ended, so one that overruns is left behind, and no other is made until it returns."""

    def __init__(self, root: Path, given: TrainingData | None = None) -> None:
        super().__init__(root, given)
        self._watch: Callable[[], None] = lambda: None
        self._calls: _Calls | None = None
        self._last: tuple[Future[Any], str] | None = None

    @contextmanager
    def watched_by(self, watch: Callable[[], None]) -> Generator[None]:
        """`watch` is called while an answer is awaited, and raises to give up on it."""
        before, self._watch = self._watch, watch
        try:
            yield
        finally:
            self._watch = before

    def _ask(self, policy: Policy, method: str, call: Callable[[TrainingData], Answer]) -> Answer:
        ask = partial(super()._ask, policy, method, call)
        # An object that was given may be tied to its maker's thread, as an SQLite connection is.
        if self.given is not None or not policy.data:
            return ask()
        if self._last and not self._last[0].done():
            raise Refusal(self._last[1])
        overran = (
            f"the data source's {method} has not answered within load_seconds = {policy.load_seconds:g}; "
            "check the database or raise that setting, and restart the controller if no answer ever comes"
        )
        answer, deadline = Future[Answer](), monotonic() + policy.load_seconds
        self._last = answer, overran
        self._queue().put((ask, answer))
        while not wait([answer], min(WATCH_SECONDS, policy.load_seconds)).done:
            if monotonic() >= deadline:
                raise Refusal(overran)
            self._watch()
        return answer.result()

    def _queue(self) -> _Calls:
        if self._calls is None:
            self._calls = _Calls()
            # Not a ThreadPoolExecutor, whose threads Python waits for when it exits.
            threading.Thread(target=_answer, args=(self._calls,), daemon=True).start()
            weakref.finalize(self, self._calls.put, None)
        return self._calls


def _answer(calls: _Calls) -> None:
    for call, answer in iter(calls.get, None):
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)
        del call, answer  # they would keep the source alive, and so this thread
