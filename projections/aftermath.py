"""What happened to a round after it ended: its candidate's approval, its acknowledgement, its files."""

from typing import Literal

from ..ledger import events as ev
from ..ledger.log import Log
from ..ledger.values import Value
from .retention import KINDS_HELD, needed_paths, round_folder
from .search import nearest
from .state import State


class Approval(Value):
    """`lapsed` means that the candidate stopped waiting, or never waited, without an operator's word."""

    decision: Literal["waiting", "approved", "declined", "lapsed"]
    unix: float | None = None
    user: str | None = None
    note: str | None = None
    installed: bool = False


class Acknowledgement(Value):
    unix: float | None
    """Null while it is still owed."""
    failures: tuple[str, ...]


class FileFate(Value):
    path: str
    fate: Literal["kept", "pruned", "absent", "elsewhere"]
    why: str
    unix: float | None = None


def approval_of(log: Log, state: State, candidate_sha256: str, ended_seq: int) -> Approval:
    if state.awaiting_approval and state.awaiting_approval.trial.candidate_sha256 == candidate_sha256:
        return Approval(decision="waiting")
    if declined := nearest(log, ev.ApprovalDeclined, after=ended_seq, containing=candidate_sha256):
        return Approval(
            decision="declined", unix=declined.at, user=declined.event.user, note=declined.event.note
        )
    target = f'"target_sha256":"{candidate_sha256}"'
    if not (approved := nearest(log, ev.ApprovalReserved, before=state.seq + 1, containing=target)):
        return Approval(decision="lapsed")
    following = nearest(log, ev.Installed, after=approved.seq)
    return Approval(
        decision="approved",
        unix=approved.at,
        user=approved.event.user,
        note=approved.event.note,
        installed=following is not None and following.event.weights.sha256 == candidate_sha256,
    )


def acknowledgement_of(log: Log, ended_seq: int) -> Acknowledgement:
    """No round starts while an acknowledgement is owed, so the next one is this round's."""
    done = nearest(log, ev.Acknowledged, after=ended_seq)
    failures: list[str] = []
    failed = nearest(log, ev.AcknowledgementFailed, after=ended_seq)
    while failed and not (done and done.seq < failed.seq):
        failures.append(failed.event.detail)
        failed = nearest(log, ev.AcknowledgementFailed, after=failed.seq)
    return Acknowledgement(unix=done.at if done else None, failures=tuple(failures))


def fate_of(log: Log, state: State, path: str, index: int, ended_seq: int | None) -> FileFate:
    """What the log says of one of a round's paths."""
    held = state.holdings
    if ended_seq is None:
        return FileFate(path=path, fate="kept", why="the round is open")
    if path == round_folder(index) and index in held.failed_rounds:
        why = f"evidence of a failure, until `elver resolve RUN {index} --as release`"
        return FileFate(path=path, fate="kept", why=why)
    if any(path in getattr(held, kind) for kind in KINDS_HELD):
        return FileFate(path=path, fate="kept", why=needed_paths(state).get(path, "not pruned yet"))
    released = nearest(log, ev.FolderReleased, after=ended_seq, containing=f'"round":{index},')
    after, why = ended_seq, "by retention"
    if released and path == round_folder(index):
        after, why = released.seq, f"after {released.event.user} released it"
    while intent := nearest(log, ev.PruneIntended, after=after, containing=f'"{path}"'):
        done = nearest(log, ev.Pruned, after=intent.seq)
        if done and path not in done.event.spared:
            return FileFate(path=path, fate="pruned", why=why, unix=done.at)
        after = intent.seq
    return FileFate(path=path, fate="absent", why="the log does not say what became of it")
