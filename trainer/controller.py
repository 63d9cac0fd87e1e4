"""One step of the loop: read the state, decide, perform, and append what happened."""

import os
import socket
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..ledger import events as ev
from ..ledger.errors import CorruptLog, Refusal
from ..projections.rounds import Summary
from ..projections.state import State
from ..projections.status import marker_detail
from . import follow_ups
from .attempt import rejoin_attempt, run_attempt
from .decide import Action, Append, Do, Prune, Seen, Stop, Train, Wait, decide, interruption
from .devices.probe import Probe
from .files import prune, snapshots
from .heartbeat import Heartbeat
from .intake import Intake
from .observations import Observations
from .placement import LocalPlacement, Placement
from .preparation import adopt_live_weights, adopt_recipe, log_new_data
from .run import Moved, ReadOnly, Run
from .settle import settle
from .slurm.placement import SlurmPlacement
from .slurm.scheduler import NoAnswer
from .worker.client import Interrupted, Worker

# Between steps there is no heartbeat, and no marker is seen.
LONGEST_REST_SECONDS = 30


@dataclass(frozen=True)
class Blocked:
    """A step could not be taken. It is tried again, since the cause may go away."""

    detail: str
    bad_input: bool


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
        self._worker = worker
        self._placements: dict[str, Placement] = {
            "local": LocalPlacement(run, probe, worker),
            "slurm": SlurmPlacement(run, worker),
        }
        self._placement = self._placements["local"]
        self._on_round, self._on_note = on_round, on_note
        self._intake = Intake(run, worker)
        self._observations, self._heartbeat = Observations(run), Heartbeat(run)
        self._last_note = ""

    def start(self) -> None:
        """Bad input is refused here, before anything is logged."""
        run = self.run
        state = run.history.verified_state()
        run.require_logged_config(state)
        if not (state.attempt or state.pace.pause or state.pace.paused_until or run.markers(state)):
            self._intake.require_pins(state)
        run.write_identity(state)
        run.append(ev.ControllerStarted(pid=os.getpid(), host=socket.gethostname()))

    def request_stop(self) -> None:
        """Safe to call from a signal handler."""
        self.stop_requested = True

    def stop(self, reason: ev.StopReason) -> None:
        try:
            self._observations.flush(ev.ControllerStopped(reason=reason))
            self._heartbeat.beat(alive=False)
        except (OSError, sqlite3.Error, Refusal) as error:
            self.note(f"the stop could not be logged: {error}")

    def step(self) -> Result:
        """Do whatever upkeep is due, and then run one round or say why not."""
        try:
            self.run.history.log.checkpoint()
            with self.run.turn(self._watch_between_rounds):
                result = self._step_in_turn()
                self._run_hooks()
        except Interrupted as stop:
            result = Stop(stop.detail) if stop.reason == "stop" else Wait(stop.detail, seconds=0)
        except ReadOnly as error:
            result = Blocked(str(error), bad_input=False)
        except (OSError, sqlite3.OperationalError) as error:
            advice = "free some space, or check the volume and its permissions"
            result = Blocked(f"cannot write in {self.run.root}: {error}; {advice}", bad_input=False)
        if not (isinstance(result, Wait) and result.condition in ("idle", "busy", "unknown")):
            self._placement.withdraw()
        self._heartbeat.beat(unlogged_news=isinstance(result, Blocked) and not result.bad_input)
        return result

    def _step_in_turn(self) -> Result:
        try:
            self.run.follow_clock()
            seen = Seen(self.run.clock.now(), {})
            while True:
                state = self.run.state()
                if (placement := self._placements[state.policy.placement]) is not self._placement:
                    self._placement.withdraw()
                    self._placement = placement
                seen = replace(seen, now=self.run.clock.now(), markers=self.run.markers(state))
                performed = self._perform(decide(state, seen), state, seen)
                if not isinstance(performed, Seen):
                    return performed
                seen = performed
        except (CorruptLog, Moved):
            raise
        except NoAnswer as silence:
            self._observations.note("unknown", silence.cause, str(silence))
            state = self.run.state()
            if stop := self.run.markers(state).get("STOP"):
                return Stop(f"{marker_detail(stop)}; the round stays open until Slurm shows its job gone")
            seconds = min(state.policy.slurm_poll_seconds, LONGEST_REST_SECONDS)
            return Wait(str(silence), "unknown", silence.cause, seconds)
        except Refusal as refusal:
            self._observations.note("blocked", str(refusal), str(refusal))
            return Blocked(str(refusal), bad_input=True)

    def _perform(self, action: Action, state: State, seen: Seen) -> Seen | Result:
        """What was seen goes stale with any effect, so an effect returns a fresh `Seen`."""
        run, intake, watch = self.run, self._intake, self._watch_between_rounds
        fresh = Seen(seen.now, seen.markers)
        match action:
            case Do.READ_INPUTS:
                found = intake.read(state)
                return replace(seen, inputs=found, batches=intake.batches_for(found))
            case Do.CHECK_FOLDERS:
                return replace(seen, unsafe_paths=prune.unsafe_paths(run, state))
            case Do.MEASURE_STORAGE:
                return replace(seen, storage=self._placement.storage(state))
            case Do.PROBE if state.observation and self._observations.looking_away():
                return Wait(state.observation.detail, cause=state.observation.cause)
            case Do.PROBE:
                return replace(seen, reading=self._placement.read(state))
            case Do.PREPARE_DATA:
                with intake.unless_just_refused(seen.inputs) as found:
                    prepared = intake.prepare(state, found, watch)
                if log_new_data(run, state, prepared) is not state:
                    self.note(f"the training data changed: {prepared.started.examples:,} examples")
                return replace(fresh, inputs=found, batches=prepared.batches)
            case Do.ADOPT_WEIGHTS:
                with intake.unless_just_refused(seen.inputs):
                    adopted = adopt_live_weights(run, state, self._worker, watch).installed
                self.note(f"the live weights were replaced from outside; they score {adopted.scores[0]:.2f}")
            case Do.ADOPT_RECIPE:
                with intake.unless_just_refused(seen.inputs):
                    adopt_recipe(run, state, self._worker, watch)
                self.note("the recipe's source changed; the installed weights were scored again")
            case Do.COUNT_NEWS:
                generations = state.data.generation_sha256, state.data.trained_generation_sha256
                return replace(seen, new_examples=snapshots.new_examples(run.root, *generations))
            case Do.ACKNOWLEDGE:
                follow_ups.acknowledge(run, state)
            case Do.RUN_HOOKS:
                self._run_hooks()
            case Do.SETTLE:
                return self._settle(state) or fresh
            case Do.FINISH_PRUNING:
                prune.finish_pruning(run, state)
            case Prune(paths):
                prune.prune(run, paths)
            case Append(event):
                run.append(event)
            case Train(reservation, skip) if skip:
                self._observations.round_begins()
                self._report(state, run.append(reservation, skip))
                return action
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

    def _settle(self, state: State) -> Train | Wait | None:
        """A result only if the attempt's job had outlived its owner, and was followed to its end."""
        reservation = state.open_attempt.reservation
        after = rejoin_attempt(self.run, state, self._placement, self._watch_round)
        if after.attempt:
            self._report(state, settle(self.run, after))
            return None
        self._after_round(state, after)
        if isinstance(reservation, ev.RoundReserved):
            return Train(reservation)
        weights = "unchanged" if after.installed == state.installed else "the fit's"
        return Wait(f"the fit's job has ended, and the weights are {weights}", seconds=0)

    def _train(self, state: State, reservation: ev.RoundReserved) -> None:
        self._observations.round_begins()
        after = run_attempt(self.run, reservation, self._intake.prepared, self._placement, self._watch_round)
        self._intake.follow_own_install(after)
        self._after_round(state, after)

    def _after_round(self, before: State, after: State) -> None:
        self._report(before, after)
        if after.data.unacknowledged and not self.run.markers(after):
            after = follow_ups.acknowledge(self.run, after)
        prune.retain(self.run, after)

    def _run_hooks(self) -> None:
        for failure in follow_ups.run_hooks(self.run, self._heartbeat.beat):
            self.note(failure)

    def _watch_between_rounds(self) -> None:
        self._heartbeat.beat()
        if self.stop_requested:
            raise Interrupted("signal", "the controller was told to stop")
        if stop := self.run.markers(self.run.state()).get("STOP"):
            raise Interrupted("stop", marker_detail(stop))

    def _watch_round(self) -> None:
        self._watch_between_rounds()
        state = self.run.state()
        if (attempt := state.attempt) and attempt.job_id:
            place = f"started on {attempt.job_started.node}" if attempt.job_started else "is queued"
            self.note(f"{attempt.name}: job {attempt.job_id} {place}")
        if stop := interruption(state, self.run.markers(state), self.run.clock.now()):
            raise Interrupted(*stop)

    def _report(self, before: State, after: State) -> None:
        if after.pace.next_round > before.pace.next_round:
            self._on_round(self.run.history.rounds(before.pace.next_round)[0])
            self._last_note = ""

    def note(self, note: str, cause: str = "") -> None:
        """Say each reason once, although its figures change."""
        if (cause or note) != self._last_note:
            self._last_note = cause or note
            self._on_note(note)
