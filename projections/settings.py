"""What is in force: the config, the recipe, the live weights and the floor; and what the controller sees."""

from ..ledger import events as ev
from .state import State


def _replace_weights(
    state: State, event: ev.Installed | ev.RolledBack | ev.WeightsAdopted, at: float
) -> None:
    if event.weights.sha256 != state.installed.sha256:
        state.previous_sha256 = state.installed.sha256
    state.installed = event.weights


def _reconfigure(state: State, event: ev.Reconfigured, at: float) -> None:
    state.config_sha256, state.policy, state.pins = event.config_sha256, event.policy, event.pins


def _rescore(state: State, event: ev.Reconfigured | ev.RecipeChanged, at: float) -> None:
    state.recipe, state.installed = event.recipe or state.recipe, event.weights


def _move_floor(state: State, event: ev.FloorMoved | ev.Reconfigured, at: float) -> None:
    state.floor = event.floor


def _observe(state: State, event: ev.Observed, at: float) -> None:
    state.observation = event


def _look_afresh(state: State, event: ev.Resumed | ev.Reconfigured, at: float) -> None:
    state.observation = None


def _start_controller(state: State, event: ev.ControllerStarted, at: float) -> None:
    state.controller = "started"


def _stop_controller(state: State, event: ev.ControllerStopped, at: float) -> None:
    state.controller = event.reason


STEPS = (
    _replace_weights,
    _reconfigure,
    _rescore,
    _move_floor,
    _observe,
    _look_afresh,
    _start_controller,
    _stop_controller,
)
