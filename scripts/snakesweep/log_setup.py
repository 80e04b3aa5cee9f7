"""The `snakesweep` logger, which traces leases, requeues and pruning decisions."""

import logging
import os

from snakesweep.exceptions import ConfigError
from snakesweep.filesystem import OUTPUT_PREFIX

LEVEL_VARIABLE = "SNAKESWEEP_LOG_LEVEL"
LINE_FORMAT = f"{OUTPUT_PREFIX} %(asctime)s %(levelname)s %(name)s[%(process)d]: %(message)s"


def configure_logging() -> None:
    """Send the package's log records to standard error, at the level in `SNAKESWEEP_LOG_LEVEL`.

    Entry points call this once. Modules log through `logging.getLogger(__name__)`.
    """
    level_name = os.environ.get(LEVEL_VARIABLE) or "WARNING"
    level = logging.getLevelNamesMapping().get(level_name.upper())
    if level is None:
        raise ConfigError(
            f"{LEVEL_VARIABLE} is {level_name!r}: expected DEBUG, INFO, WARNING or ERROR."
        )
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(LINE_FORMAT))
    logger = logging.getLogger("snakesweep")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)
