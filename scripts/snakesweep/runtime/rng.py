"""Seeds, saves and restores the global generators of Python, NumPy and torch.

Importing torch takes a second or more, so no library is imported here. A library that a
function imports while it runs is seeded at that import.
"""

import importlib
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from snakesweep.runtime.import_hooks import is_library, wrap_imports


class GeneratorFunctions(NamedTuple):
    """The names of the functions that control a module's global generator."""

    seed: str
    get_state: str
    set_state: str


GENERATORS = {
    "random": GeneratorFunctions("seed", "getstate", "setstate"),
    "numpy.random": GeneratorFunctions("seed", "get_state", "set_state"),
    "torch": GeneratorFunctions("manual_seed", "get_rng_state", "set_rng_state"),
    "torch.cuda": GeneratorFunctions("manual_seed_all", "get_rng_state", "set_rng_state"),
}
CPU_GENERATORS = ("random", "numpy.random", "torch")
CLOCK_SEED_TOLERANCE_S = 60


def capture_states(names: Iterable[str] = GENERATORS) -> dict[str, Any]:
    modules = _get_loaded_modules(names)
    if "torch.cuda" in modules and not modules["torch.cuda"].is_initialized():
        del modules["torch.cuda"]
    return {name: getattr(module, GENERATORS[name].get_state)() for name, module in modules.items()}


def restore_states(states: dict[str, Any]) -> None:
    for name, state in states.items():
        module = importlib.import_module(name)
        if name != "torch.cuda" or module.is_available():
            getattr(module, GENERATORS[name].set_state)(state)


class Seeder:
    """Gives each trial of a reused or forked process the generator states of a new process.

    Attributes:
        has_unknown_seed: Whether the task's import used a seed that may or may not differ in a new
            process, such as one read from a file.
    """

    def __init__(self, sources: Iterable[str]) -> None:
        self._numbers_in_code = {
            number for source in sources for number in re.findall(r"\d+", source)
        }
        self.has_unknown_seed = False
        self._is_importing_library = False
        self._seed: int | None = None
        self._seeded_at_import: set[str] = set()
        self._states_after_import: dict[str, Any] = {}
        self._patches: ExitStack | None = None
        wrap_imports(self._track_import)

    @contextmanager
    def track_task_import(self, seed: int | None) -> Iterator[None]:
        """Record which generators the user's modules seed while they are imported."""
        self.begin_trial(seed)
        with ExitStack() as self._patches:
            for module in _get_loaded_modules(GENERATORS).values():
                self._patch_seed_function(module)
            yield
        self._patches = None
        self._states_after_import = capture_states(self._seeded_at_import)

    def begin_trial(self, seed: int | None) -> None:
        """Restore the generator states that the task's import set, then apply `seed` if any."""
        self._seed = seed
        if "torch" in self._states_after_import:
            # A GPU that was not in use during the import has no captured state to restore.
            sys.modules["torch"].cuda.manual_seed_all(sys.modules["torch"].initial_seed())
        restore_states(self._states_after_import)
        for module in _get_loaded_modules(GENERATORS).values():
            self._apply_seed(module)

    def reseed_after_fork(self) -> None:
        """Seed from system entropy, or forks would draw equal numbers. `random` does so itself."""
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        if "torch" in sys.modules and "torch" not in self._states_after_import:
            sys.modules["torch"].default_generator.seed()

    def _apply_seed(self, module: ModuleType) -> None:
        if self._seed is not None and module.__name__ != "torch.cuda":  # torch.manual_seed seeds it
            seed = getattr(module, GENERATORS[module.__name__].seed)
            getattr(seed, "unpatched", seed)(self._seed)

    def _patch_seed_function(self, module: ModuleType) -> None:
        """During the task's import, patch the seed function of `module` to record its calls."""
        if self._patches:
            name = GENERATORS[module.__name__].seed
            seed = getattr(module, name)

            def record_seed(*arguments: Any, **options: Any) -> Any:
                # A seed from the clock differs in each fresh process, so it is not restored.
                value = next(iter([*arguments, *options.values()]), None)
                if str(value) in self._numbers_in_code:
                    self._seeded_at_import.add(module.__name__)
                elif value is not None and self._seed is None and not _is_current_time(value):
                    self.has_unknown_seed = True
                return seed(*arguments, **options)

            record_seed.unpatched = seed  # type: ignore[attr-defined]
            setattr(module, name, record_seed)
            self._patches.callback(setattr, module, name, seed)

    @contextmanager
    def _track_import(self, module: ModuleType) -> Iterator[None]:
        is_outermost_library = not self._is_importing_library and is_library(module)
        # Restoring states in another thread would repeat numbers that the main thread drew.
        if is_outermost_library and threading.current_thread() is threading.main_thread():
            with self._preserve_states():
                yield
        else:
            yield
        if module.__name__ in GENERATORS:
            self._apply_seed(module)
            self._patch_seed_function(module)

    @contextmanager
    def _preserve_states(self) -> Iterator[None]:
        """Undo a library's draws during its import, which a trial skips if it is preloaded."""
        # Every trial follows the task's import, in which an installed module may set a seed.
        names = ["random"] if self._patches else CPU_GENERATORS
        self._is_importing_library = True
        try:
            states = capture_states(filter(_is_fully_imported, names))
            yield
            restore_states(states)
        finally:
            self._is_importing_library = False
        for name in filter(_is_fully_imported, names):
            if name not in states:
                self._apply_seed(sys.modules[name])


def _is_fully_imported(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


def _is_current_time(value: object) -> bool:
    return isinstance(value, int | float) and abs(value - time.time()) < CLOCK_SEED_TOLERANCE_S


def _get_loaded_modules(names: Iterable[str]) -> dict[str, Any]:
    return {name: sys.modules[name] for name in names if name in sys.modules}
