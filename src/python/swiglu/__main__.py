"""Runs llama.cpp, whisper.cpp and other ggml programs on swiglu's kernels."""

import argparse
import sys
from importlib.metadata import version

from . import MODULE, check, run


def main() -> None:
    parser = argparse.ArgumentParser(prog="swiglu", description=__doc__)
    parser.add_argument("--version", action="version", version=f"swiglu {version('swiglu')}")
    commands = parser.add_subparsers(required=True, metavar="{run,check,path}")
    for name, command in ("run", run), ("check", check):
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        own.set_defaults(main=command.main)
        command.add_options(own)
    own = commands.add_parser("path", help="Prints the module's place, for LD_PRELOAD.")
    own.set_defaults(main=lambda _: print(MODULE))
    options = parser.parse_args()
    try:
        options.main(options)
    except (OSError, ValueError) as error:
        sys.exit(f"swiglu: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
