"""Makes a fork start and exit as a new interpreter would, without the cost of finalizing one."""

import atexit
import ctypes
import fcntl
import gc
import io
import os
import signal
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

# The base class of all file objects. `io.IOBase` is abstract, so checks against it are slow.
FILE_BASE_CLASS = io.IOBase.__mro__[1]
# Wrappers must be closed before the files that they write to. Others, such as gzip's, rank 1.
CLOSE_ORDER: dict[type, int] = {
    io.TextIOWrapper: 0,
    io.BufferedWriter: 2,
    io.BufferedRandom: 2,
    io.FileIO: 3,
}

_flush_c_streams = ctypes.CDLL(None).fflush


class InheritedState:
    """The open files and signal handlers that imports left in the parent of the forks."""

    def __init__(self) -> None:
        self._files: weakref.WeakSet[Any] = weakref.WeakSet()
        self._read_offsets: dict[int, int] = {}
        self._signal_handlers: dict[int, Any] = {}

    def capture(self) -> None:
        """Prepare the parent for forking. Call it after any import."""
        files = list_unfrozen_files()
        self._files.update(files)
        _flush_files(self._files)  # otherwise each fork would write the buffered data again
        for file in files:
            with suppress(OSError, ValueError):  # it is closed, or not seekable
                if type(file) is io.FileIO and _is_read_only(file.fileno()):
                    self._read_offsets[file.fileno()] = file.tell()
        # A signal to the whole job must run the user's handler only in the fork.
        for number in signal.valid_signals():
            handler = signal.getsignal(number)
            if callable(handler) and handler not in (signal.default_int_handler, _ignore_in_parent):
                self._signal_handlers[number] = signal.signal(number, _ignore_in_parent)
        gc.freeze()  # otherwise a collection in a fork would copy all of the parent's pages

    def restore_signal_handlers(self) -> None:
        for number, handler in self._signal_handlers.items():
            signal.signal(number, handler)

    def restore_in_fork(self) -> None:
        self.restore_signal_handlers()
        for descriptor, offset in self._read_offsets.items():  # all forks share each offset
            with suppress(OSError):
                os.lseek(descriptor, offset, os.SEEK_SET)
        # The parent's finalizers delete its temporary directories, which later forks need.
        weakref.finalize._registry.clear()  # type: ignore[attr-defined]

    def finalize_process(self) -> None:
        """Join non-daemon threads, run exit handlers and flush files, ahead of `os._exit`."""
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        files = list_unfrozen_files()
        _flush_files([*self._files, *files])
        gc.collect()
        for file in sorted(files, key=lambda file: CLOSE_ORDER.get(type(file), 1)):
            with suppress(Exception):
                if file.writable():
                    file.close()
        _flush_files(self._files)


def list_unfrozen_files() -> list[Any]:
    """Return the file objects that were created since the last `gc.freeze`."""
    return [value for value in gc.get_objects() if issubclass(type(value), FILE_BASE_CLASS)]


def _flush_files(files: Iterable[Any]) -> None:
    for file in files:
        with suppress(Exception):  # it may be closed, or of any subclass
            if file.writable():
                file.flush()
    _flush_c_streams(None)


def _is_read_only(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def _ignore_in_parent(_number: int, _frame: object) -> None:
    """Replace a handler in the parent. Unlike `SIG_IGN`, it still writes to the wakeup pipe."""
