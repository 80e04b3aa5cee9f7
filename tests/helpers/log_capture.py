"""Captures the package's log messages, also after `configure_logging` has disabled propagation."""

import io
import logging
from contextlib import contextmanager


@contextmanager
def capture_log():
    """Yield a stream that receives each message of level INFO or higher, one per line."""
    logger = logging.getLogger("snakesweep")
    handler = logging.StreamHandler(io.StringIO())
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield handler.stream
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
