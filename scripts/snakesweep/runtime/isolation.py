"""Restores the state that scripts commonly leave in libraries, for trials that share a process."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def restore_global_state() -> Iterator[None]:
    """On exit, restore the standard streams, remove new log handlers and close figures."""
    streams = sys.stdout, sys.stderr
    handlers = set(_iterate_handlers())
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for logger, handler in set(_iterate_handlers()) - handlers:
            # Other loggers' stream handlers belong to libraries that the trial imported.
            if logger is logging.root or isinstance(handler, logging.FileHandler):
                logger.removeHandler(handler)
                handler.close()
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


def _iterate_handlers() -> Iterator[tuple[logging.Logger, logging.Handler]]:
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        if isinstance(logger, logging.Logger):
            yield from ((logger, handler) for handler in logger.handlers)
