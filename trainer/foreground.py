"""Asks for devices on behalf of foreground work, and holds their leases while it runs."""

import os
import re
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

from ..ledger.errors import Refusal
from ..ledger.names import CPU, DEFAULT_LEASE_DIR, DEVICE_PATTERN
from .devices import lease
from .files import locks

NOTICE_SECONDS = 1
# A controller that was suspended in mid-round must not hold foreground work up for ever.
RELEASE_WAIT_SECONDS = 10


@contextmanager
def claim(
    run: Path | str | None = None,
    *,
    devices: Sequence[str] = (),
    lease_dir: Path | str | None = None,
    on_wait: Callable[[Path], None] = lambda path: None,
) -> Generator[dict[Path, list[int]]]:
    """End any round on the devices, wait until they are free, and keep rounds off them meanwhile.

    By default these are the devices of `run`, or else all of them. Yields each lease's descriptors.
    """
    run_folder, run_devices = _settings_of(Path(run)) if run else (Path(DEFAULT_LEASE_DIR), [])
    folder, named = (
        Path(lease_dir or run_folder).resolve(),
        [_device_name(name) for name in devices or run_devices],
    )
    lease.ensure_lease_dir(folder)
    with ExitStack() as stack:

        def hold(path: Path) -> int:
            while (descriptor := locks.acquire(path, NOTICE_SECONDS, shared=True)) is None:
                on_wait(path)
            stack.callback(os.close, descriptor)
            return descriptor

        wants = [hold(lease.want_path(folder, device)) for device in named or [lease.ALL_DEVICES]]
        held: dict[Path, list[int]] = {}
        for device in named or sorted({CPU, *(path.stem for path in folder.glob("GPU-*.lock"))}):
            path = lease.lease_path(folder, device)
            held[path] = [*wants, hold(path)]
            # The lease is free a moment before the worker's GPU memory is.
            with locks.holding(lease.round_path(folder, device), RELEASE_WAIT_SECONDS):
                pass
        stack.enter_context(lease.telling_children(held))
        yield held


def execute(command: Sequence[str], held: dict[Path, list[int]]) -> NoReturn:
    """Become `command`, which thereby gets the leases, the streams, the signals and the exit status."""
    for descriptors in held.values():
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], list(command))


def _device_name(request: str) -> str:
    if re.fullmatch(DEVICE_PATTERN, request):
        return request
    from .devices.choice import choose_device  # slow to load, and only an index needs it

    return choose_device(request)[0]


def _settings_of(root: Path) -> tuple[Path, list[str]]:
    """From the logged settings' copy in `identity.json`, since opening the log would take too long."""
    import json

    try:
        identity = json.loads((root / "identity.json").read_bytes())
        return root / identity["lease_dir"], identity["devices"]
    except (OSError, ValueError, KeyError, TypeError):
        raise Refusal(f"{root} is not a run folder: it has no readable identity.json") from None
