"""Adds Mova Eel's history to a run's log, in one transaction, so that the run goes on from there."""

from collections import Counter
from pathlib import Path

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...ledger.values import Value
from ...projections.pace import reject_streak_after
from ...projections.queries import RoundFilter, round_table
from ...projections.rounds import evidence_class
from ...projections.state import State
from ..run import Run, operator
from .old_run import OldRun


class ImportReport(Value):
    source: str
    added: int
    already_imported: int
    outcomes: dict[str, int]
    """Of the rounds that were added, as is `incomplete`."""
    incomplete: int
    missing: int
    """How many indices have been used, of which the run has no record."""
    open_round: int | None
    next_round: int
    reject_streak: int
    notes: list[str]


def import_run(source: Path, run: Run) -> ImportReport:
    old = OldRun(source)
    if run.root.is_relative_to(old.folder.resolve()):
        raise Refusal(f"{run.root} is inside {old.folder}, which an import never changes; move the run")
    with run.turn():
        state = run.history.verified_state()
        _require_one_source(state, old)
        known, own = (_indices(run, imported) for imported in (True, False))
        rounds = _new_rounds(state, old, known, own)
        counter = _counter(state, old, rounds)
        if rounds or counter.next_round > state.pace.next_round:
            _require_room(run, state, counter)
            state = run.append(*rounds[:-1], *map(_opened_if_uncertain, rounds[-1:]), counter)
    run.write_status()
    used = max(state.pace.next_round, 0 if state.tally.last is None else state.tally.last + 1)
    return ImportReport(
        source=counter.source,
        added=len(rounds),
        already_imported=len(known - {new.round for new in rounds}),
        outcomes=Counter(new.outcome for new in rounds),
        incomplete=sum(evidence_class(new) == "incomplete" for new in rounds),
        missing=used - state.tally.count,
        open_round=_open_round(state),
        next_round=state.pace.next_round,
        reject_streak=state.pace.reject_streak,
        notes=old.notes,
    )


def _indices(run: Run, imported: bool) -> set[int]:
    with round_table(run.history, RoundFilter(imported=imported), ("index",)) as table:
        return {index for (index,) in table.rows}


def _open_round(state: State) -> int | None:
    return state.attempt.round if state.attempt and state.attempt.is_imported else None


def _require_one_source(state: State, old: OldRun) -> None:
    """The identity names the old run, so that it may have been moved between two imports."""
    if earlier := state.imported:
        same = earlier.config_sha256 == old.config_sha256
        if not (same and (old.config_sha256 or earlier.source == str(old.root))):
            raise Refusal(
                f"this run continues {earlier.source}, and {old.root} has another identity; "
                "import it into a new run, which `elver init` makes"
            )


def _new_rounds(state: State, old: OldRun, known: set[int], own: set[int]) -> list[ev.RoundImported]:
    waiting = _open_round(state)
    found: list[ev.RoundImported] = []
    for new in old.rounds(known - {waiting}):
        if new.round in own:
            raise Refusal(
                f"this run has a round {new.round} of its own, and so has {old.root}; an index is never used "
                "twice. Import into a new run, which `elver init --start-from` makes from the same weights"
            )
        if new.round == waiting or new.round >= state.pace.next_round:
            found.append(new)
        else:
            old.notes.append(f"round {new.round} stays missing, because the log has gone past it")
    if waiting is None or not found:
        return found
    if found[0].round != waiting:
        raise Refusal(
            f"round {waiting} has gone from {old.root}; first close it: `elver resolve RUN {waiting}`"
        )
    return [] if len(found) == 1 and found[0].outcome == "uncertain" else found


def _opened_if_uncertain(last: ev.RoundImported) -> ev.Event:
    """Only the newest round can still be open: Mova Eel's operator has gone past any other."""
    if last.outcome == "uncertain":
        return ev.OpenRoundImported(**last.model_dump(exclude={"kind", "outcome"}))
    return last


def _counter(state: State, old: OldRun, rounds: list[ev.RoundImported]) -> ev.RunImported:
    counter = old.counter()
    next_round = max(state.pace.next_round, counter.next_round, *(index + 1 for index in old.indices()[-1:]))
    # The counter is written after the summary, so a crash can leave it behind.
    counted, streak = counter.next_round, counter.reject_streak
    if streak is None or counted < state.pace.next_round - (state.attempt is not None):
        counted, streak = 0, state.pace.reject_streak
    for new in rounds:
        if new.round >= counted:
            streak = (
                reject_streak_after(streak, new.outcome) if new.reject_streak is None else new.reject_streak
            )
    # Rounds that left no record used seeds too, from the same base as the newest one that did.
    seeded = [(new.seed, new.round) for new in rounds if new.seed is not None]
    unrecorded = [seed + next_round - 1 - index for seed, index in seeded[-1:]]
    return ev.RunImported(
        source=str(old.root).encode(errors="backslashreplace").decode(),
        config_sha256=old.config_sha256,
        next_round=next_round,
        last_seed=max([state.pace.last_seed, *unrecorded, *(seed for seed, _ in seeded)]),
        reject_streak=streak,
        cooldown_until=counter.yield_until_unix,
        user=operator(),
    )


def _require_room(run: Run, state: State, counter: ev.RunImported) -> None:
    if state.phase != "settled" and not (state.phase == "uncertain" and _open_round(state) is not None):
        raise Refusal(
            f"{run.root} has unfinished work; `elver run RUN --once` settles it, or says what it needs"
        )
    if state.policy.seed + counter.next_round <= counter.last_seed:
        least = counter.last_seed - counter.next_round + 1
        raise Refusal(
            f"with seed = {state.policy.seed} this run would repeat Mova Eel's seeds; set seed = {least} "
            f"in {run.config_path}, run `elver reconfigure RUN`, and import again"
        )
