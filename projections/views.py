"""The documented SQL views. They are stored in `ledger.db`, so that any SQLite client can read them.

A view may gain columns at its end; it never loses or renames one.
"""

import sqlite3

from ..ledger.kinds import CREATE_INDEX, INDEX, kind_among

WEIGHTS_KINDS = ("run_created", "installed", "rolled_back", "weights_adopted")
_RESERVATIONS = ("round_reserved", "fit_reserved", "rollback_reserved", "approval_reserved")
_ENDS_OF_A_WAIT = ("observed", "resumed", "reconfigured", *_RESERVATIONS)
# The time before one of these was spent under a controller's eyes.
_WATCHED = ("observed", "observed_again", "round_reserved", "controller_stopped", "data_changed")
_ACTIONS = {
    "fit_reserved": "'fit'",
    "rollback_reserved": "'rollback'",
    "approval_reserved": "'approve'",
    "approval_declined": "'decline'",
    "reconfigured": "'reconfigure'",
    "resolved": "'resolve'",
    "folder_released": "'release'",
    "paused_until": "'pause'",
    "resumed": "'resume'",
    "marker_set": "lower(json_extract(payload, '$.marker'))",
    "weights_pinned": "CASE WHEN json_extract(payload, '$.pinned') THEN 'pin' ELSE 'unpin' END",
}


def _field(path: str, event: str = "e") -> str:
    return f"json_extract({event}.payload, '$.{path}')"


def _utc(unix: str = "e.at") -> str:
    return f"datetime({unix}, 'unixepoch')"


def _among(*kinds: str) -> str:
    return f"kind IN ({', '.join(map(repr, kinds))})"


# These two look for an event that is near. The plus sign makes SQLite walk the log, and not sort an index.
def _last(condition: str, before: str) -> str:
    return f"(SELECT seq FROM events n WHERE seq < {before} AND +{condition} ORDER BY seq DESC LIMIT 1)"


def _next(condition: str, after: str) -> str:
    return f"(SELECT seq FROM events n WHERE seq > {after} AND +{condition} ORDER BY seq LIMIT 1)"


_SUMMARIES = f"""
SELECT "index" AS round, {_utc("reserved_unix")} AS utc, outcome, evidence, reason, detail, imported,
  plan, seed, fraction, epochs, rate, device, priority_case, extension, job_id, queue_seconds,
  wall_seconds, leased_seconds, steps, score_before, score_after,
  score_after - score_before AS score_change, score_noise, heldout_score, floor, reject_streak,
  config_sha256, generation_sha256, proposed_parent_sha256, actual_parent_sha256, candidate_sha256,
  installed_sha256, first_seq, last_seq
FROM rounds"""

_DEV_SCORES = """
SELECT r."index" AS round, r.outcome, score.key + 1 AS dev_set,
  json_extract(e.payload, '$.trial.before[' || score.key || ']') AS score_before,
  score.value AS score_after,
  json_extract(e.payload, '$.trial.noise[' || score.key || ']') AS score_noise
FROM rounds r JOIN events e ON e.seq = r.last_seq, json_each(e.payload, '$.trial.after') score"""

_SAME_CANDIDATE = f"kind = 'held' AND {_field('trial.candidate_sha256', 'n')} = {_field('weights.sha256')}"
_INSTALLS = f"""
SELECT e.seq, {_utc()} AS utc,
  CASE e.kind WHEN 'run_created' THEN 'init' WHEN 'weights_adopted' THEN 'adoption'
    ELSE replace(attempt.kind, '_reserved', '') END AS how,
  {_field("round", "training")} AS round, {_field("fit", "training")} AS fit,
  {_field("weights.sha256")} AS sha256, {_field("trial.actual_parent_sha256")} AS parent_sha256,
  {_field("trial.before[0]")} AS score_before, {_field("weights.scores[0]")} AS score,
  {_field("weights.heldout")} AS heldout_score, {_field("trial.generation_sha256")} AS generation_sha256,
  {_field("examples", "worker")} AS examples, {_field("case.id", "training")} AS priority_case,
  {_field("trial.extension")} AS extension, {_field("user", "attempt")} AS user, e.at AS unix
FROM events e
LEFT JOIN events attempt ON attempt.seq =
  CASE WHEN e.{_among("installed", "rolled_back")} THEN {_last(_among(*_RESERVATIONS), "e.seq")} END
LEFT JOIN events held ON held.seq =
  CASE attempt.kind WHEN 'approval_reserved' THEN {_last(_SAME_CANDIDATE, "e.seq")} END
LEFT JOIN events worker ON worker.seq =
  CASE e.kind WHEN 'installed' THEN {_last(_among("worker_started"), "coalesce(held.seq, e.seq)")} END
LEFT JOIN events training ON training.seq = {_last(_among(*_RESERVATIONS), "worker.seq")}
WHERE {kind_among(WEIGHTS_KINDS, "e")}"""

_GENERATIONS = f"""
SELECT {_field("generation_sha256")} AS generation_sha256, min(seq) AS seq, {_utc("min(at)")} AS utc,
  sum(kind = 'worker_started') AS trainings, max({_field("examples")}) AS examples,
  max({_field("left_out")}) AS left_out, max({_field("files")}) AS files
FROM events e WHERE {_among("run_created", "worker_started", "data_changed")} GROUP BY 1"""

_WAITS = f"""
SELECT e.seq, {_utc()} AS utc, {_field("condition")} AS condition, {_field("cause")} AS cause,
  {_field("detail")} AS detail,
  (SELECT total(max(0, later.at - earlier.at))
   FROM events later JOIN events earlier ON earlier.seq = later.seq - 1
   WHERE +later.{_among(*_WATCHED)} AND later.seq > e.seq
     AND later.seq <= coalesce({_next(_among(*_ENDS_OF_A_WAIT), "e.seq")}, (SELECT max(seq) FROM events))
  ) AS seconds
FROM events e WHERE e.kind = 'observed'"""

_SUBJECTS = ("target_sha256", "candidate_sha256", "sha256", "choice", "round", "fit", "config_sha256")
_OPERATIONS = f"""
SELECT seq, {_utc()} AS utc,
  CASE kind {" ".join(f"WHEN '{kind}' THEN {action}" for kind, action in _ACTIONS.items())} END AS action,
  {_field("user")} AS user, coalesce({", ".join(map(_field, _SUBJECTS))}) AS subject,
  nullif({_field("note")}, '') AS note
FROM events e WHERE {kind_among(list(_ACTIONS), "e")} AND {_field("user")} IS NOT NULL"""

_CASES = f"""
SELECT r.priority_case, r."index" AS round, {_utc("r.reserved_unix")} AS utc, r.outcome, r.reason,
  {_utc()} AS acknowledged_utc
FROM rounds r LEFT JOIN events e
  ON e.seq = {_next(_among("acknowledged", "round_reserved"), "r.last_seq")}
  AND {_field("receipt.round")} = r."index"
WHERE r.priority_case IS NOT NULL"""

_PRUNINGS = f"""
SELECT e.seq, {_utc()} AS utc, path.value AS path,
  CASE WHEN done.seq IS NULL THEN 'unfinished'
    WHEN path.value IN (SELECT value FROM json_each(done.payload, '$.spared')) THEN 'spared'
    ELSE 'deleted' END AS result
FROM events e LEFT JOIN events done ON done.seq = {_next(_among("pruned"), "e.seq")},
  json_each(e.payload, '$.paths') path
WHERE e.kind = 'prune_intended'"""

_SETTINGS = f"""
SELECT seq, utc, user, config_sha256, name, value, previous FROM (
  SELECT e.seq, e.kind, {_utc()} AS utc, {_field("user")} AS user,
    {_field("config_sha256")} AS config_sha256, setting.key AS name, setting.value,
    lag(setting.value, 1, CASE e.kind WHEN 'reconfigured' THEN setting.value END)
      OVER (PARTITION BY setting.key ORDER BY e.seq) AS previous
  FROM events e, json_each(e.payload, '$.policy') setting
  WHERE {kind_among(["run_created", "reconfigured"], "e")}
) WHERE kind = 'run_created' OR value IS NOT previous"""

VIEWS = {
    "summaries": _SUMMARIES,
    "dev_scores": _DEV_SCORES,
    "installs": _INSTALLS,
    "generations": _GENERATIONS,
    "waits": _WAITS,
    "operations": _OPERATIONS,
    "cases": _CASES,
    "prunings": _PRUNINGS,
    "settings": _SETTINGS,
}


def create(connection: sqlite3.Connection) -> None:
    connection.execute(f"DROP INDEX IF EXISTS {INDEX}")
    connection.execute(CREATE_INDEX)
    define(connection, "main")


def define(connection: sqlite3.Connection, schema: str) -> None:
    for name, select in VIEWS.items():
        connection.execute(f"DROP VIEW IF EXISTS {schema}.{name}")
        connection.execute(f"CREATE VIEW {schema}.{name} AS{select}")


def are_in_place(connection: sqlite3.Connection) -> bool:
    """Whether the stored views are this release's."""
    stored = dict(connection.execute("SELECT name, sql FROM main.sqlite_master WHERE type = 'view'"))
    return all(stored.get(name, "").endswith(select) for name, select in VIEWS.items())
