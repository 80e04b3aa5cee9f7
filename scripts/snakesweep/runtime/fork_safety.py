"""Detects process state with which a fork would behave differently from a new process."""

import atexit
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from snakesweep.runtime.descendants import has_children, list_open_paths
from snakesweep.runtime.import_tracker import ImportTracker
from snakesweep.runtime.inherited_state import list_unfrozen_files

OWN_THREAD_COUNT = 2  # the main thread, and the receiver of `WorkerConnection`
# pyarrow's allocator starts this thread at import, and works without it after a fork.
ALLOCATOR_THREAD_NAME = "jemalloc_bg_thd"
# CUDA and ROCm open these when they initialize, which `torch.cuda.is_available()` does too.
GPU_DRIVER_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")
COMPRESSED_FILE_CLASSES = ("GzipFile", "BZ2File", "LZMAFile", "ZstdFile")


class ForkSafetyChecker:
    """Decides whether this process may be forked for each trial."""

    def __init__(self, import_tracker: ImportTracker) -> None:
        self._import_tracker = import_tracker
        self._has_unsafe_call = False
        self._own_sockets = _find_sockets()

    @contextmanager
    def track_task_import(self) -> Iterator[None]:
        """Record whether the user's modules register exit handlers or create unseeded generators.

        An exit handler may delete what later forks need, and all forks would draw the same numbers
        from an unseeded generator.
        """
        with ExitStack() as patches:
            patches.enter_context(self._track_calls(atexit, "register"))
            patches.enter_context(self._track_calls(random, "_urandom"))  # NumPy's entropy source
            patches.enter_context(self._track_calls(random.Random, "seed", _is_seed_missing))
            yield

    def can_fork(self) -> bool:
        """Return whether forking is safe. The answer changes only after further imports."""
        if sys.platform != "linux":  # the system libraries of macOS do not support it
            return False
        # The state of a connection or a compressor would advance in one fork, and not in the next.
        has_shared_stream = _find_sockets() - self._own_sockets or _has_compressed_writer()
        if self._has_unsafe_call or has_shared_stream:
            return False
        return not (has_children() or _has_gpu_context() or _has_other_threads())

    @contextmanager
    def _track_calls(
        self, owner: object, name: str, is_unsafe: Callable[..., bool] | None = None
    ) -> Iterator[None]:
        original = getattr(owner, name)

        def record_call(*arguments: Any, **options: Any) -> Any:
            is_user_call = not self._import_tracker.is_importing_library
            if is_user_call and (is_unsafe is None or is_unsafe(*arguments, **options)):
                self._has_unsafe_call = True
            return original(*arguments, **options)

        setattr(owner, name, record_call)
        try:
            yield
        finally:
            setattr(owner, name, original)


def fork_process() -> int:
    """Call `os.fork` without its warning about threads: the receiver thread is safe to lose."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _is_seed_missing(_generator: random.Random, a: object = None, version: int = 2) -> bool:
    """Take the arguments of `random.Random.seed`, and return whether it uses system entropy."""
    return a is None


def _find_sockets() -> set[str]:
    return {path for path in list_open_paths(os.getpid()) if path.startswith("socket:")}


def _has_compressed_writer() -> bool:
    return any(
        type(file).__name__ in COMPRESSED_FILE_CLASSES and not file.closed and file.writable()
        for file in list_unfrozen_files()
    )


def _has_gpu_context() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():
        return True
    return any(path in GPU_DRIVER_DEVICES for path in list_open_paths(os.getpid()))


def _has_other_threads() -> bool:
    """Return whether a fork would lose threads. With OpenMP's pool, for example, it would hang."""
    if len(sys._current_frames()) > OWN_THREAD_COUNT:
        return True
    if _count_native_threads() <= OWN_THREAD_COUNT:
        return False
    # A library that supports forking, such as OpenBLAS, stops its threads before the first fork.
    if pid := fork_process():
        os.waitpid(pid, 0)
        return _count_native_threads() > OWN_THREAD_COUNT
    os._exit(0)


def _count_native_threads() -> int:
    thread_count = 0
    for directory in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has exited
            thread_count += (directory / "comm").read_text().strip() != ALLOCATOR_THREAD_NAME
    return thread_count
