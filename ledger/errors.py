"""Errors whose message is meant for the operator."""


class Refusal(Exception):
    """Elver will not go on. The message names the cause and the way out."""


class CorruptLog(Refusal):
    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(
            f"the log is corrupt at sequence number {seq}: {problem}. "
            "Nothing more will be added to it; restore a backup, or start a new run from the weights"
        )
        self.seq = seq
        self.problem = problem
