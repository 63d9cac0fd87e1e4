"""Real small volumes, where this user may mount them."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest


def _mount(*arguments):
    if not shutil.which("mount") or subprocess.run(["mount", *arguments], capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")


@contextmanager
def _mounted(folder, *arguments):
    folder.mkdir(exist_ok=True)
    _mount(*arguments, folder)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def small_volume(folder, megabytes):
    return _mounted(folder, "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs")


def read_only_view(source, folder):
    return _mounted(folder, "-o", "bind,ro", source)


def fill(volume, leave_bytes=0):
    """Returns the file whose removal makes room again."""
    filler = volume / "filler"
    with filler.open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**20))
    os.truncate(filler, max(0, filler.stat().st_size - leave_bytes))
    return filler
