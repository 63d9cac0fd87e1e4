"""Asks NVML about GPUs, by UUID and with a deadline."""

import json
import socket
import subprocess
from contextlib import suppress

from pydantic import Field, ValidationError

from ...ledger.values import Value
from ..children import spawn

START_SECONDS = 15
ANSWER_SECONDS = 2


class NvmlUnknown(Exception):
    def __init__(self, message: str, *, no_driver: bool = False) -> None:
        super().__init__(message)
        self.no_driver = no_driver


class Gpu(Value):
    uuid: str
    name: str


class GpuProcess(Value):
    pid: int
    used_bytes: int | None


class Sample(Value):
    compute: list[GpuProcess]
    utilization: int = Field(ge=0, le=100)
    used_bytes: int = Field(ge=0, lt=2**50)


class Nvml:
    """One long-lived process, since initialising NVML can stall for seconds."""

    def __init__(self) -> None:
        self._helper: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._killed: subprocess.Popen[bytes] | None = None

    def gpus(self) -> list[Gpu]:
        return [Gpu.model_validate(gpu) for gpu in json.loads(self._ask("list"))["gpus"]]

    def sample(self, uuid: str) -> Sample:
        try:
            return Sample.model_validate_json(self._ask(uuid))
        except ValidationError as error:
            first = error.errors()[0]
            raise NvmlUnknown(f"NVML gave an odd {first['loc'][0]}: {first['input']}") from None

    def _ask(self, request: str) -> bytes:
        seconds = ANSWER_SECONDS if self._helper else START_SECONDS
        control = self._connect()
        try:
            control.settimeout(seconds)
            control.send(request.encode())
            answer = control.recv(200_000)
        except TimeoutError:
            self.close()
            raise NvmlUnknown("NVML did not answer in time") from None
        except OSError:
            answer = b""
        if not answer:
            self.close()
            raise NvmlUnknown("the process that asks NVML died")
        if "error" in (fields := json.loads(answer)):
            raise NvmlUnknown(f"NVML: {fields['error']}", no_driver=fields["no_driver"])
        return answer

    def _connect(self) -> socket.socket:
        if self._helper is None:
            # A process stuck in the driver outlives SIGKILL; starting more would only pile them up.
            if self._killed and self._killed.poll() is None:
                raise NvmlUnknown("NVML did not answer in time")
            self._helper = spawn(f"{__package__}.nvml_process")
        return self._helper[1]

    def close(self) -> None:
        if self._helper:
            (self._killed, control), self._helper = self._helper, None
            control.close()
            self._killed.kill()
            with suppress(subprocess.TimeoutExpired):
                self._killed.wait(0.1)
