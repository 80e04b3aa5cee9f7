"""Starts the `snakesweep` command."""

import sys

from snakesweep.exceptions import exit_on_error

# These load inside `main`, so that Ctrl-C during the import prints no traceback.
lazy from snakesweep.cli.app import app
lazy from snakesweep.log_setup import configure_logging

SIGINT_EXIT_STATUS = 130


def main() -> None:
    try:
        with exit_on_error():
            configure_logging()
            app()
    except KeyboardInterrupt:
        sys.exit(SIGINT_EXIT_STATUS)


if __name__ == "__main__":
    main()
