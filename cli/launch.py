"""The `elver` script. Someone waits for `exec`, so its plain forms start without loading Typer."""

import sys

EXEC_OPTIONS = ("--run", "--device", "--lease-dir")


def main() -> None:
    if plain := _plain_exec(sys.argv[1:]):
        from .become import become

        command, options = plain
        run, lease_dir = ((options[name] or [None])[-1] for name in ("--run", "--lease-dir"))
        become(command, run, options["--device"], lease_dir)
    from .main import main

    main()


def _plain_exec(arguments: list[str]) -> tuple[list[str], dict[str, list[str]]] | None:
    """The command and the options. Help and every mistake are left to Typer."""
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
