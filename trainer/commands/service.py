"""A systemd user unit that keeps a run's controller alive."""

import sys
from pathlib import Path

from ...ledger.errors import Refusal


def service_unit(root: Path) -> str:
    if not str(root).isprintable():
        raise Refusal(f"systemd cannot name a folder with control characters in its path: {root}")
    command = " ".join(
        [_quoted(sys.executable), "-P -m elver.cli.main run", _quoted(str(root)).replace("$", "$$")]
    )
    return f"""\
# Save as ~/.config/systemd/user/elver.service, then:
#   systemctl --user enable --now elver && loginctl enable-linger
[Unit]
Description=Elver, improving a model while its device is idle

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=30
# Only the controller is told to stop; it ends its worker and logs the round.
KillMode=mixed
# A worker that is killed for memory is a failed round, and no reason to stop the controller.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
