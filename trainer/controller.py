"""The loop: read the state, decide, perform, and append what happened."""

import os
import socket
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..ledger import events as ev
from ..ledger.errors import CorruptLog, Refusal
from ..ledger.values import Reading
from ..projections.rounds import Summary
from ..projections.state import State
from ..projections.status import operator_needed, status_of
from . import inputs, locks, prune, storage
from .attempt import Prepared, adopt_live_weights, prepare, run_attempt
from .decide import Action, Append, Do, Inputs, Prune, Seen, Stop, Train, Wait, decide
from .devices.probe import Probe
from .observations import Observations
from .run import Run
from .settle import settle
from .worker.client import Interrupted, Worker

HEARTBEAT_SECONDS = 10
RETRY_SECONDS = 10
CLOCK_JUMP_SECONDS = 1


@dataclass(frozen=True)
class Blocked:
    """A step could not be taken. It is tried again, since the cause may go away."""

    detail: str


Result = Train | Wait | Stop | Blocked


class Controller:
    def __init__(
        self,
        run: Run,
        probe: Probe,
        worker: Worker,
        on_round: Callable[[Summary], None] = lambda summary: None,
        on_note: Callable[[str], None] = lambda note: None,
    ) -> None:
        self.run = run
        self.stop_requested = False
        self._probe, self._worker = probe, worker
        self._on_round, self._on_note = on_round, on_note
        self._hashes = inputs.Hashes()
        self._observations = Observations(run)
        self._prepared: tuple[Inputs, Prepared] | None = None
        self._clock_offset = run.clock.now() - run.clock.elapsed()
        self._last_beat: tuple[float, int, dict[str, str]] = (0, 0, {})
        self._last_note = ""

    def serve(self, *, once: bool = False, rounds: int | None = None) -> None:
        """Take steps until stopped. With `once` or `rounds`, whatever needs an operator is an error."""
        self.run.require_writable()
        # A moment's patience, because `status` tests this lock by taking it.
        with locks.holding(self.run.controller_lock, 0.5) as mine:
            if not mine:
                pids = ", ".join(str(process.pid) for process in locks.holders(self.run.controller_lock))
                raise Refusal(
                    f"{self.run.root} already has a controller" + (f" (pid {pids})" if pids else "")
                )
            self.start()
            reason = "done"
            try:
                reason = self._loop(once, rounds)
            finally:
                self._say_goodbye(reason)

    def request_stop(self) -> None:
        """Safe to call from a signal handler."""
        self.stop_requested = True

    def start(self) -> None:
        state = self.run.history.verified_state()
        self.run.require_logged_config(state)
        if not (state.attempt or state.pace.pause or self.run.markers(state)):
            # Bad input is refused before anything is logged.
            inputs.require_pins(self.run.root, state.policy, state.pins, self._hashes)
        self.run.write_identity(state)
        behind = self.run.clock.now() - state.at
        jump = [ev.ClockJumped(seconds=behind)] if behind < -CLOCK_JUMP_SECONDS else []
        self.run.append(*jump, ev.ControllerStarted(pid=os.getpid(), host=socket.gethostname()))

    def _loop(self, once: bool, rounds: int | None) -> str:
        trained, working = 0, False
        while not self.stop_requested:
            result = self.step()
            if isinstance(result, Stop):
                self._note(f"stopped: {result.detail}")
                return "marker"
            if isinstance(result, Blocked) and (once or not working):
                raise Refusal(result.detail)
            working = working or not isinstance(result, Blocked)
            if (once or rounds) and not self.stop_requested and (need := operator_needed(self.run.state())):
                raise Refusal(f"the run is paused: {need}")
            trained += isinstance(result, Train)
            if isinstance(result, Wait | Blocked):
                self._note(f"waiting: {result.detail}", getattr(result, "cause", ""))
            if (once or trained == rounds) and not self.stop_requested:
                return "done"
            if not isinstance(result, Train):
                self._rest(result.seconds if isinstance(result, Wait) else RETRY_SECONDS)
        return "signal"

    def _say_goodbye(self, reason: str) -> None:
        try:
            self._observations.flush(ev.ControllerStopped.model_validate({"reason": reason}))
            self.run.write_status(
                self.run.status().but(controller_alive=False, heartbeat_unix=int(self.run.clock.now()))
            )
        except (OSError, sqlite3.OperationalError, CorruptLog) as error:
            self._note(f"the stop could not be logged: {error}")

    def step(self) -> Result:
        """Do whatever upkeep is due, and then run one round or say why not."""
        try:
            with self.run.turn(self._watch):
                result = self._step_in_turn()
        except Interrupted as stop:
            result = Wait(stop.detail, seconds=0)
        except (OSError, sqlite3.OperationalError) as error:
            result = Blocked(f"cannot write in {self.run.root}: {error}; trying again")
        self._beat()
        return result

    def _step_in_turn(self) -> Result:
        try:
            self._follow_clock()
            seen = Seen(self.run.clock.now(), {})
            while True:
                state = self.run.state()
                seen = replace(seen, now=self.run.clock.now(), markers=self.run.markers(state))
                performed = self._perform(decide(state, seen), state, seen)
                if not isinstance(performed, Seen):
                    return performed
                seen = performed
        except CorruptLog:
            raise
        except Refusal as refusal:
            self._observations.note("blocked", str(refusal), str(refusal))
            return Blocked(str(refusal))

    def _perform(self, action: Action, state: State, seen: Seen) -> Seen | Result:
        """What was seen goes stale with any effect, so an effect returns a fresh `Seen`."""
        run, fresh = self.run, Seen(seen.now, seen.markers)
        match action:
            case Do.READ_INPUTS:
                found = self._read_inputs(state)
                return replace(
                    seen, inputs=found, prepared=bool(self._prepared and self._prepared[0] == found)
                )
            case Do.CHECK_FOLDERS:
                return replace(seen, unsafe_paths=prune.unsafe_paths(run, state))
            case Do.MEASURE_STORAGE:
                return replace(seen, storage=storage.measure(run.root, run.model_path(state)))
            case Do.PROBE:
                return replace(seen, reading=self._read_device(state))
            case Do.PREPARE_DATA:
                assert seen.inputs
                self._prepare(state, seen.inputs)
                return replace(fresh, inputs=seen.inputs, prepared=True)
            case Do.SETTLE:
                self._report(state, settle(run, state))
            case Do.FINISH_PRUNING:
                prune.finish_pruning(run, state)
            case Prune(paths):
                prune.prune(run, paths)
            case Do.ADOPT_WEIGHTS:
                score = adopt_live_weights(run, state, self._worker, self._watch).installed.scores[0]
                self._note(f"the live weights were replaced from outside; they score {score:.2f}")
            case Append(event):
                run.append(event)
            case Train(reservation):
                self._train(state, reservation)
                return action
            case Wait(detail, condition, cause):
                if condition:
                    self._observations.note(condition, cause, detail)
                return action
            case Stop():
                return action
        return fresh

    def _read_inputs(self, state: State) -> Inputs:
        root, model = self.run.root, self.run.model_path(state)
        self.run.require_logged_config(state)
        inputs.require_pins(root, state.policy, state.pins, self._hashes)
        if not model.exists():
            raise Refusal(
                f"{model} is missing; `elver rollback RUN --to {state.installed.sha256[:12]}` restores it"
            )
        generation = inputs.poll_generation(root, state.policy, state.pins, self._hashes)
        return Inputs(state.config_sha256, self._hashes.of(model), generation)

    def _read_device(self, state: State) -> Reading:
        reading = self._probe.read(state.policy, self.run.lease_dir(state))
        if reading.verdict == "idle":
            self._observations.note("idle", reading.cause, reading.detail)
        return reading

    def _prepare(self, state: State, found: Inputs) -> None:
        prepared = prepare(self.run, state, self._worker, self._hashes, self._watch)
        self._prepared = found, prepared
        if prepared.started.generation_sha256 != state.generation_sha256:
            self.run.append(ev.DataChanged(generation_sha256=prepared.started.generation_sha256))
            self._note(f"the training data changed: {prepared.started.examples:,} examples")

    def _train(self, state: State, reservation: ev.RoundReserved) -> None:
        assert self._prepared
        found, prepared = self._prepared
        self._observations.flush()
        after = run_attempt(self.run, reservation, prepared, self._worker, self._watch)
        # Elver's own installs keep the spec, so the encoded data still fits.
        self._prepared = replace(found, live_sha256=after.installed.sha256), prepared
        self._report(state, after)
        prune.retain(self.run, after)

    def _report(self, before: State, after: State) -> None:
        if after.pace.next_round > before.pace.next_round:
            self._on_round(self.run.history.rounds(before.pace.next_round)[0])
            self._last_note = ""

    def _watch(self) -> None:
        self._beat()
        if self.stop_requested:
            raise Interrupted("signal", "the controller was told to stop")

    def _follow_clock(self) -> None:
        offset = self.run.clock.now() - self.run.clock.elapsed()
        if abs(jump := offset - self._clock_offset) > CLOCK_JUMP_SECONDS:
            self.run.append(ev.ClockJumped(seconds=jump))
        self._clock_offset = offset

    def _rest(self, seconds: float) -> None:
        until = self.run.clock.elapsed() + seconds
        while not self.stop_requested and (remaining := until - self.run.clock.elapsed()) > 0:
            self.run.clock.sleep(min(remaining, 0.25))

    def _beat(self) -> None:
        state, now = self.run.state(), self.run.clock.elapsed()
        markers = self.run.markers(state)
        if self._last_beat[1:] != (state.seq, markers) or now - self._last_beat[0] >= HEARTBEAT_SECONDS:
            self._last_beat = now, state.seq, markers
            self.run.write_status(status_of(state, markers, int(self.run.clock.now()), controller_alive=True))

    def _note(self, note: str, cause: str = "") -> None:
        """Say each reason once, although its figures change."""
        if (cause or note) != self._last_note:
            self._last_note = cause or note
            self._on_note(note)
