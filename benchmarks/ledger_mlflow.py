"""MLflow's side of `ledger.py`, which runs this with a Python that has MLflow.

Each line of input is a list of rounds to record; each line of output is the seconds that took. A round is
three calls, the fewest that MLflow allows: create a run, log one batch, end the run.
"""

import json
import sys
import time

import mlflow
from mlflow.entities import Metric, Param


def leaves(name, value):
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{name}.{key}", part)
    elif value is not None:
        yield name, value


def batch(events):
    """Floats are metrics and the rest are parameters. Of two events of a kind, the last counts."""
    facts = dict(leaf for kind, payload in events for leaf in leaves(kind, payload))
    metrics = [Metric(name, value, 0, 0) for name, value in facts.items() if isinstance(value, float)]
    return metrics, [Param(name, str(value)) for name, value in facts.items() if not isinstance(value, float)]


def main():
    folder = sys.argv[1]
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment = client.create_experiment("rounds", f"{folder}/artifacts")
    print(mlflow.__version__, flush=True)
    for line in sys.stdin:
        batches = [batch(events) for events in json.loads(line)]
        began = time.perf_counter()
        for metrics, params in batches:
            run_id = client.create_run(experiment).info.run_id
            client.log_batch(run_id, metrics, params)
            client.set_terminated(run_id)
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main()
