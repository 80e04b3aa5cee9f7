"""Parses amounts of memory and time, written as Slurm users write them."""

import math
import re

from snakesweep.values import Value, is_number

INTEGER_REGEX = r"\d{1,15}"
NUMBER_REGEX = rf"{INTEGER_REGEX}(?:\.\d{{1,20}})?"
MB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
DURATION_PART_PATTERN = re.compile(
    rf"({NUMBER_REGEX}) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
)
SLURM_TIME_PATTERN = re.compile(
    rf"(?:({INTEGER_REGEX})-)?({INTEGER_REGEX}(?::{INTEGER_REGEX}){{0,2}})"
)
# `mem: 16` means 16 MB to Slurm and 16 GB to most users.
MIN_UNITLESS_MEMORY_MB = 256


def parse_megabytes(value: Value) -> int:
    """Parse an amount of memory. As in Slurm, units are binary and the default unit is MB."""
    match = re.fullmatch(rf"({NUMBER_REGEX}) ?(?:([kmgt])(?:i?b)?)?", str(value).strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError(f"{value!r} is not an amount of memory. Write it like 16G or 500M.")
    if not match[2] and float(match[1]) < MIN_UNITLESS_MEMORY_MB:
        raise ValueError(f"{value} needs a unit, such as {value}G.")
    return math.ceil(float(match[1]) * MB_PER_UNIT[match[2] or "m"])


def parse_seconds(value: Value, default_unit: str) -> float:
    """Parse a duration such as `1h 30m`, `1-12:00:00`, or a number in `default_unit`."""
    text = str(value).strip().lower()
    seconds = 0.0
    if is_number(value) or re.fullmatch(NUMBER_REGEX, text):
        seconds = float(value) * SECONDS_PER_UNIT[default_unit]
    elif slurm_time := SLURM_TIME_PATTERN.fullmatch(text):
        parts = [int(part) for part in slurm_time[2].split(":")]
        # As in Slurm: 1-2:30 is days-hours:minutes, but 2:30 is minutes:seconds.
        units = "hms" if slurm_time[1] or len(parts) == 3 else "ms"
        seconds = int(slurm_time[1] or 0) * SECONDS_PER_UNIT["d"]
        seconds += sum(
            part * SECONDS_PER_UNIT[unit] for part, unit in zip(parts, units, strict=False)
        )
    elif not DURATION_PART_PATTERN.sub("", text):
        seconds = sum(
            float(count) * SECONDS_PER_UNIT[unit[0]]
            for count, unit in DURATION_PART_PATTERN.findall(text)
        )
    if not 0 < seconds < math.inf:
        raise ValueError(f"{value!r} is not a duration. Write it like 90s, 2h or 1-12:00:00.")
    return seconds
