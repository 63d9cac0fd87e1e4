"""The `elver` script. People and monitors wait for `exec`, `status` and `health`, so their plain forms
start without loading Typer. Help and every mistake are left to it.
"""

import sys

EXEC_OPTIONS = ("--run", "--device", "--lease-dir")


def main() -> None:
    if plain := _plain_exec(sys.argv[1:]):
        from .exec_command import become

        command, options = plain
        run, lease_dir = ((options[name] or [None])[-1] for name in ("--run", "--lease-dir"))
        become(command, run, options["--device"], lease_dir)
    if look := _plain_look(sys.argv[1:]):
        from pathlib import Path

        from .errors import run_and_exit
        from .status_view import show_health, show_status

        name, folder, as_json = look
        run_and_exit(lambda: (show_status if name == "status" else show_health)(Path(folder), as_json))
    from .main import main

    main()


def _plain_look(arguments: list[str]) -> tuple[str, str, bool] | None:
    """The command, the run folder, and whether JSON is wanted."""
    match arguments:
        case [name, folder] | [name, folder, "--json"] | [name, "--json", folder]:
            plain = name in ("status", "health") and not folder.startswith("-")
            return (name, folder, len(arguments) == 3) if plain else None
        case _:
            return None


def _plain_exec(arguments: list[str]) -> tuple[list[str], dict[str, list[str]]] | None:
    """The command and the options."""
    if arguments[:1] != ["exec"]:
        return None
    rest, options = arguments[1:], {name: list[str]() for name in EXEC_OPTIONS}
    while rest and rest[0].startswith("-"):
        name, equals, value = rest.pop(0).partition("=")
        if name == "--" and not equals:
            break
        if name not in options or not rest:
            return None
        options[name].append(value if equals else rest.pop(0))
    return (rest, options) if rest else None


if __name__ == "__main__":
    main()
