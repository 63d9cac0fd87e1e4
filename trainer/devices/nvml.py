"""Asks NVML about GPUs, by UUID and with a deadline."""

import json
import select
import socket
import subprocess
from contextlib import suppress
from time import monotonic

from pydantic import Field, ValidationError

from ...ledger.values import Value
from ..children import spawn

START_SECONDS = 15
ANSWER_SECONDS = 3
# After a hang nothing is asked for a while, so that each further GPU does not cost a deadline too.
REST_SECONDS = 10
# An error may last only as long as the session, as after the driver was reloaded.
RESTART_SECONDS = 60


class NvmlUnknown(Exception):
    def __init__(self, message: str, *, no_driver: bool = False) -> None:
        super().__init__(message)
        self.no_driver = no_driver


class Gpu(Value):
    uuid: str
    name: str


class GpuProcess(Value):
    pid: int
    used_bytes: int | None = Field(lt=2**50)


class Sample(Value):
    compute: list[GpuProcess]
    graphics: list[GpuProcess]
    utilization: int = Field(ge=0, le=100)
    used_bytes: int = Field(ge=0, lt=2**50)
    includes_reserved: bool


class Nvml:
    """One long-lived process, since initialising NVML can stall for seconds."""

    def __init__(self) -> None:
        self._helper: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._killed: subprocess.Popen[bytes] | None = None
        self._answer_due: float | None = None
        self._started_at = self._hung_at = float("-inf")

    def gpus(self) -> list[Gpu]:
        return [Gpu.model_validate(gpu) for gpu in json.loads(self._ask("list"))["gpus"]]

    def sample(self, uuid: str) -> Sample:
        return _as_sample(self._ask(uuid))

    def poll(self, uuid: str, wait_seconds: float) -> Sample | None:
        """Like `sample`, but None while the answer is awaited, so that a slow driver delays nothing."""
        if self._answer_due is None:
            self._send(uuid)
        answer = self._receive(wait_seconds)
        return _as_sample(answer) if answer else None

    def _ask(self, request: str) -> bytes:
        while self._answer_due is not None:
            self._receive(START_SECONDS)  # an answer that `poll` left behind
        self._send(request)
        while not (answer := self._receive(START_SECONDS)):
            pass
        return answer

    def _send(self, request: str) -> None:
        seconds = ANSWER_SECONDS
        if self._helper is None:
            # A process stuck in the driver outlives SIGKILL; starting more would only pile them up.
            if monotonic() < self._hung_at + REST_SECONDS or (self._killed and self._killed.poll() is None):
                raise NvmlUnknown("NVML did not answer in time")
            self._helper, seconds = spawn(f"{__package__}.nvml_process"), START_SECONDS
            self._started_at = monotonic()
        with suppress(OSError):  # receiving will find it dead
            self._helper[1].send(request.encode())
        self._answer_due = monotonic() + seconds

    def _receive(self, wait_seconds: float) -> bytes | None:
        assert self._helper and self._answer_due
        control, answer = self._helper[1], b""
        if not select.select([control], [], [], max(0, min(wait_seconds, self._answer_due - monotonic())))[0]:
            if monotonic() < self._answer_due:
                return None
            self._hung_at = monotonic()
            self.close()
            raise NvmlUnknown("NVML did not answer in time")
        self._answer_due = None
        with suppress(OSError):
            answer = control.recv(200_000)
        if not answer:
            self.close()
            raise NvmlUnknown("the process that asks NVML died")
        if "error" in (fields := json.loads(answer)):
            if monotonic() > self._started_at + RESTART_SECONDS:
                self.close()
            raise NvmlUnknown(f"NVML: {fields['error']}", no_driver=fields.get("no_driver", False))
        return answer

    def close(self) -> None:
        if self._helper:
            (self._killed, control), self._helper, self._answer_due = self._helper, None, None
            control.close()
            self._killed.kill()
            with suppress(subprocess.TimeoutExpired):
                self._killed.wait(0.1)


def _as_sample(answer: bytes) -> Sample:
    try:
        return Sample.model_validate_json(answer)
    except ValidationError as error:
        raise NvmlUnknown(f"NVML gave an odd {error.errors()[0]['loc'][0]}") from None
