"""Checks that the installed Snakemake and its plugins have the private API that is used here.

An assignment to an attribute that a new release has renamed would otherwise fail silently.
"""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
lazy from importlib import metadata

from snakesweep.exceptions import SnakesweepError

SNAKEMAKE = "snakemake"
SLURM_PLUGIN = "snakemake-executor-plugin-slurm"
JOBSTEP_PLUGIN = "snakemake-executor-plugin-slurm-jobstep"
# pyproject.toml has the same bounds.
TESTED_VERSIONS = {SNAKEMAKE: "9.27", SLURM_PLUGIN: "2.8", JOBSTEP_PLUGIN: "0.6"}
CONSTRUCTORS = ("__init__", "__post_init__")

type RequiredApi = Mapping[str, Sequence[str]]


class IncompatibleVersionError(SnakesweepError):
    """The installed Snakemake or plugin lacks a private attribute that snakesweep uses."""


def check_private_api(distribution: str, required_api: RequiredApi) -> None:
    """Raise `IncompatibleVersionError` unless `distribution` has every name in `required_api`.

    Its keys are written "module" or "module:qualified.name". The names of a module or a class are
    attributes. Those of a function are keys that it writes, such as the fields of a log record.
    """
    for owner_path, names in required_api.items():
        available_names = _list_available_names(owner_path)
        for name in names:
            if name not in available_names:
                tested_version = TESTED_VERSIONS[distribution]
                raise IncompatibleVersionError(
                    f"{distribution} {metadata.version(distribution)} has no `{name}` in "
                    f"{owner_path}, which snakesweep needs. The tested versions are "
                    f"{tested_version}.x: pip install '{distribution}=={tested_version}.*'"
                )


def _list_available_names(owner_path: str) -> set[str]:
    """Return the names that an owner provides, or none if the owner itself does not exist."""
    try:
        owner = pkgutil.resolve_name(owner_path)
    except ImportError, AttributeError:
        return set()
    if isinstance(owner, FunctionType):
        return set(_iterate_string_constants(owner.__code__))
    names = set(dir(owner))
    # Most instances do not exist yet, so their attributes are read from the constructors' code.
    for base in getattr(owner, "__mro__", ()):
        for constructor in map(vars(base).get, CONSTRUCTORS):
            if isinstance(constructor, FunctionType):
                names.update(constructor.__code__.co_names)
    return names


def _iterate_string_constants(constant: object) -> Iterator[str]:
    """Yield the string literals and keyword names in a code object and its nested functions."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        yield from _iterate_string_constants(constant.co_consts)
    elif isinstance(constant, tuple):
        for item in constant:
            yield from _iterate_string_constants(item)
