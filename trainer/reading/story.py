"""Everything that the log knows about one round."""

import os
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ...ledger import events as ev
from ...ledger.log import Log
from ...ledger.records import Record
from ...ledger.values import Experiment, Metric, Reading, Trial, Value
from ...projections.aftermath import (
    Acknowledgement,
    Approval,
    FileFate,
    acknowledgement_of,
    approval_of,
    fate_of,
)
from ...projections.history import History
from ...projections.queries import find_round, reading
from ...projections.retention import round_folder, state_file, weights_file
from ...projections.rounds import Summary
from ...projections.search import EventFilter, Found, find_events, nearest
from ...projections.state import State
from ..gates import Gates
from .gate_numbers import GateNumbers, gate_numbers

_Event = TypeVar("_Event", bound=Value)


class Story(Summary):
    """A summary, and the evidence behind it. A part is null where the round never got that far."""

    metric: Metric | None = None
    reading: Reading | None = None
    experiment: Experiment | None = None
    data: ev.WorkerStarted | None = None
    node: str | None = None
    trial: Trial | None = None
    gates: tuple[GateNumbers, ...] = ()
    resolutions: tuple[ev.Resolved, ...] = ()
    approval: Approval | None = None
    acknowledgement: Acknowledgement | None = None
    files: tuple[FileFate, ...] = ()


def story_of(history: History, index: int) -> Story:
    with reading(history, index):
        log, summary = history.log, find_round(history, index)
        records = list(find_events(history, EventFilter(round=index)))
        resolutions = tuple(record.event for record in records if isinstance(record.event, ev.Resolved))
        story, state = Story.model_construct(None, **dict(summary), resolutions=resolutions), history.state()
        if not summary.imported:
            return _told(log, state, story, records)
    assert state.imported
    folder = f"{state.imported.source}/eel/{round_folder(index)}"
    return story.but(files=(FileFate(path=folder, fate="elsewhere", why="an import copies no files"),))


def _told(log: Log, state: State, story: Story, records: Sequence[Record]) -> Story:
    reservation, started = records[0].event, _last(records, ev.JobStarted)
    assert isinstance(reservation, ev.RoundReserved)
    ending = _last(records, ev.Ending)
    scored = ending if isinstance(ending, ev.Installed | ev.Held | ev.Rejected) else None
    tried = scored or _last(records, ev.InstallIntended)
    configured, metric = _in_force(log, story.first_seq)
    story = story.but(
        metric=metric,
        reading=reservation.reading,
        experiment=reservation.experiment,
        data=_last(records, ev.WorkerStarted),
        node=started and started.node,
        trial=tried and tried.trial,
    )
    if story.trial:
        moved = nearest(log, ev.FloorMoved, after=configured.seq, before=records[-1].seq)
        gates = Gates.model_construct(
            metric=metric,
            floor=(moved.event if moved else configured.event).floor,
            carrying=story.plan == "carry",
            priority=reservation.case is not None,
        )
        numbers = gate_numbers(gates, story.trial, configured.event.policy.dev, story.reason)
        story = story.but(gates=tuple(numbers))
    if scored and reservation.case:
        story = story.but(acknowledgement=acknowledgement_of(log, records[-1].seq))
    if scored and story.reason == "awaiting_approval":
        story = story.but(approval=approval_of(log, state, scored.trial.candidate_sha256, records[-1].seq))
    fates = (fate_of(log, state, path, story.index, story.last_seq) for path in _paths(story, ending))
    return story.but(files=tuple(_on_disk(log, fate) for fate in fates))


def _last(records: Sequence[Record], kind: type[_Event]) -> _Event | None:
    return next((record.event for record in reversed(records) if isinstance(record.event, kind)), None)


def _in_force(log: Log, seq: int) -> tuple[Found[ev.RunCreated] | Found[ev.Reconfigured], Metric]:
    """The event that set the settings, and the metric."""
    created = nearest(log, ev.RunCreated)
    assert created
    configured = nearest(log, ev.Reconfigured, before=seq) or created
    declarations = (
        created,
        nearest(log, ev.RecipeChanged, before=seq),
        nearest(log, ev.Reconfigured, before=seq, containing='"recipe":{"metric":'),
    )
    recipes = {found.seq: found.event.recipe for found in declarations if found and found.event.recipe}
    return configured, recipes[max(recipes)].metric


def _paths(story: Story, ending: ev.Ending | None) -> Iterator[str]:
    yield round_folder(story.index)
    if ending and ending.working and ending.working.round == story.index and story.outcome != "failed":
        yield state_file(story.index)
    if story.candidate_sha256 and (story.installed_sha256 or (story.approval and story.approval.installed)):
        yield weights_file(story.candidate_sha256)


def _on_disk(log: Log, fate: FileFate) -> FileFate:
    if fate.fate != "kept" or os.path.lexists(log.path.parent / fate.path):
        return fate
    return fate.but(fate="absent", why="never made, or removed by someone else")
