"""Stub GPUs under the real pynvml, steered through files."""

import os
import subprocess
from pathlib import Path

MB = 2**20
NOT_AVAILABLE = 2**64 - 1
# Above Linux's highest PID, so it names no process here.
HOST_PID = 5_000_000


def uuid_of(serial):
    return f"GPU-00000000-0000-0000-0000-{serial:012}"


A, B = uuid_of(1), uuid_of(2)


def compile_stub(folder):
    source = Path(__file__).with_name("nvml_stub.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


class StubGpus:
    """Two idle GPUs, `A` and `B`, for the processes that are started with `environment`."""

    def __init__(self, library, folder):
        self.folder = folder
        folder.mkdir()
        search = os.pathsep.join(filter(None, [str(library), os.environ.get("LD_LIBRARY_PATH")]))
        self.environment = {"LD_LIBRARY_PATH": search, "NVML_STUB_DIR": str(folder)}
        self.set(0)
        self.set(1)

    def set(self, index=0, **facts):
        """Replace all that is said of one GPU.

        `compute`, `graphics`, `mps` and `hidden` list (pid, bytes). The rest are numbers: `utilization`,
        `hang`, `mig`, `serial`, `present`, and NVML's codes as `error`, `init_error`, `compute_error` ...
        """
        self._write(str(index + 1), {"present": 1, "serial": index + 1} | facts)

    def show_worker(self, pid, **facts):
        """More facts about the first GPU, which hold until `pid` has been reaped."""
        self._write("1.worker", {"while_alive": pid} | facts)

    def _write(self, name, facts):
        rows = {key: fact if isinstance(fact, list) else [(fact, 0)] for key, fact in facts.items()}
        partial = self.folder / f".{name}"
        partial.write_text("".join(f"{key} {one} {two}\n" for key in rows for one, two in rows[key]))
        partial.replace(self.folder / name)
