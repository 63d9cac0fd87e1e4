"""One step of the loop: read the state, decide, perform, and append what happened."""

import os
import socket
import sqlite3
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ..ledger import events as ev
from ..ledger.errors import CorruptLog, Refusal
from ..projections.rounds import Summary
from ..projections.state import State
from ..projections.status import marker_detail
from . import follow_ups
from .attempt import rejoin_attempt, run_attempt
from .decide import Action, Append, Do, Inputs, Prune, Seen, Stop, Train, Wait, decide, interruption
from .devices.probe import Probe
from .files import inputs, prune, snapshots
from .heartbeat import Heartbeat
from .observations import Observations
from .placement import LocalPlacement, Placement
from .preparation import Prepared, adopt_live_weights, adopt_recipe, log_new_data, prepare
from .run import Moved, ReadOnly, Run
from .settle import settle
from .slurm.placement import SlurmPlacement
from .slurm.scheduler import NoAnswer
from .worker.client import Interrupted, Worker

SAME_INPUTS_RETRY_SECONDS = 300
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
        self._hashes, self._observations, self._heartbeat = inputs.Hashes(), Observations(run), Heartbeat(run)
        self._prepared: tuple[Inputs, Prepared] | None = None
        self._refused: tuple[Inputs, float, str] | None = None
        self._last_note = ""

    def start(self) -> None:
        """Bad input is refused here, before anything is logged."""
        run = self.run
        state = run.history.verified_state()
        run.require_logged_config(state)
        if not (state.attempt or state.pace.pause or state.pace.paused_until or run.markers(state)):
            inputs.require_pins(run.root, state.policy, state.pins, self._hashes)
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
                return replace(seen, storage=self._placement.storage(state))
            case Do.PROBE if state.observation and self._observations.looking_away():
                return Wait(state.observation.detail, cause=state.observation.cause)
            case Do.PROBE:
                return replace(seen, reading=self._placement.read(state))
            case Do.PREPARE_DATA:
                with self._unless_just_refused(seen) as found:
                    self._prepare(state, found)
                return replace(fresh, inputs=found, prepared=True)
            case Do.ADOPT_WEIGHTS:
                with self._unless_just_refused(seen):
                    adopted = adopt_live_weights(
                        run, state, self._worker, self._watch_between_rounds
                    ).installed
                self.note(f"the live weights were replaced from outside; they score {adopted.scores[0]:.2f}")
            case Do.ADOPT_RECIPE:
                with self._unless_just_refused(seen):
                    adopt_recipe(run, state, self._worker, self._watch_between_rounds)
                self.note("the recipe's source changed; the installed weights were scored again")
            case Do.COUNT_NEWS:
                generations = state.data.generation_sha256, state.data.trained_generation_sha256
                return replace(seen, new_examples=snapshots.new_examples(run.root, *generations))
            case Do.ACKNOWLEDGE:
                follow_ups.acknowledge(run, state)
            case Do.RUN_HOOKS:
                self._run_hooks()
            case Do.SETTLE:
                reservation = state.open_attempt.reservation
                after = rejoin_attempt(run, state, self._placement, self._watch_round)
                if after.attempt:
                    self._report(state, settle(run, after))
                    return fresh
                self._after_round(state, after)
                if isinstance(reservation, ev.RoundReserved):
                    return Train(reservation)
                weights = "unchanged" if after.installed == state.installed else "the fit's"
                return Wait(f"the fit's job has ended, and the weights are {weights}", seconds=0)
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

    def _read_inputs(self, state: State) -> Inputs:
        root = self.run.root
        self.run.require_logged_config(state)
        inputs.require_pins(root, state.policy, state.pins, self._hashes)
        model = self.run.require_model(state)
        policy, hint = state.policy, None
        sources = inputs.recipe_sources(root, policy, state.recipe.sources, self._hashes)
        case = self.run.data.priority(policy)
        if not case or case.reviewed:
            files, generation = (
                inputs.train_hashes(root, policy, self._hashes),
                self.run.data.status(policy).generation,
            )
            hint = inputs.hint_of(policy, state.pins, files, generation, case.id if case else None)
        return Inputs(state.config_sha256, self._hashes.of_weights(model), sources, case, hint)

    @contextmanager
    def _unless_just_refused(self, seen: Seen) -> Generator[Inputs]:
        """Reading a bad file again every few seconds would only burn the CPU."""
        assert seen.inputs
        now = self.run.clock.elapsed()
        if self._refused and self._refused[0] == seen.inputs and now < self._refused[1]:
            raise Refusal(self._refused[2])
        try:
            yield seen.inputs
        except Refusal as refusal:
            self._refused = seen.inputs, now + SAME_INPUTS_RETRY_SECONDS, str(refusal)
            raise

    def _prepare(self, state: State, found: Inputs) -> None:
        case = found.case.id if found.case else None
        superseded, watch = self._prepared[1] if self._prepared else None, self._watch_between_rounds
        prepared = prepare(
            self.run, state, self._worker, self._hashes, watch, case=case, superseded=superseded
        )
        self._prepared = replace(found, hint_sha256=prepared.started.hint_sha256), prepared
        if log_new_data(self.run, state, prepared) is not state:
            self.note(f"the training data changed: {prepared.started.examples:,} examples")

    def _train(self, state: State, reservation: ev.RoundReserved) -> None:
        assert self._prepared
        found, prepared = self._prepared
        self._observations.round_begins()
        after = run_attempt(self.run, reservation, prepared, self._placement, self._watch_round)
        # Elver's own installs have the spec that was prepared for, so the encoded data still fits.
        self._prepared = replace(found, live_sha256=after.installed.sha256), prepared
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
