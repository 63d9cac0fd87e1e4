"""What reaches a controller from outside: config, data, recipe and weights, and the data it has prepared."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace

from ..ledger.errors import Refusal
from ..projections.state import State
from .decide import Inputs
from .files import inputs
from .preparation import Prepared, prepare
from .run import Run
from .worker.client import Watch, Worker

SAME_INPUTS_RETRY_SECONDS = 300


class Intake:
    def __init__(self, run: Run, worker: Worker) -> None:
        self._run, self._worker, self._hashes = run, worker, inputs.Hashes()
        self._prepared: Prepared | None = None
        self._prepared_for: Inputs | None = None
        self._refused: tuple[Inputs, float, str] | None = None

    def require_pins(self, state: State) -> None:
        inputs.require_pins(self._run.root, state.policy, state.pins, self._hashes)

    def read(self, state: State) -> Inputs:
        run, policy, hashes = self._run, state.policy, self._hashes
        run.require_logged_config(state)
        self.require_pins(state)
        model = run.require_model(state)
        sources = inputs.recipe_sources(run.root, policy, state.recipe.sources, hashes)
        case, hint = run.data.priority(policy), None
        if not case or case.reviewed:
            files = inputs.train_hashes(run.root, policy, hashes)
            generation = run.data.status(policy).generation
            hint = inputs.hint_of(policy, state.pins, files, generation, case.id if case else None)
        return Inputs(state.config_sha256, hashes.of_weights(model), sources, case, hint)

    @contextmanager
    def unless_just_refused(self, found: Inputs | None) -> Generator[Inputs]:
        """Reading a bad file again every few seconds would only burn the CPU."""
        assert found
        now = self._run.clock.elapsed()
        if self._refused and self._refused[0] == found and now < self._refused[1]:
            raise Refusal(self._refused[2])
        try:
            yield found
        except Refusal as refusal:
            self._refused = found, now + SAME_INPUTS_RETRY_SECONDS, str(refusal)
            raise

    def prepare(self, state: State, found: Inputs, watch: Watch) -> Prepared:
        case = found.case.id if found.case else None
        self._prepared = prepare(
            self._run, state, self._worker, self._hashes, watch, case=case, superseded=self._prepared
        )
        self._prepared_for = replace(found, hint_sha256=self._prepared.started.hint_sha256)
        return self._prepared

    def batches_for(self, found: Inputs) -> int | None:
        """None unless the data is prepared for just these inputs."""
        return self.prepared.batches if found == self._prepared_for else None

    @property
    def prepared(self) -> Prepared:
        assert self._prepared
        return self._prepared

    def follow_own_install(self, state: State) -> None:
        """Elver's own installs have the spec that was prepared for, so the encoded data still fits."""
        assert self._prepared_for
        self._prepared_for = replace(self._prepared_for, live_sha256=state.installed.sha256)
