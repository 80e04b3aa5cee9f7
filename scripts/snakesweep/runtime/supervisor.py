"""The parent of a trial process, which kills all descendants when that process or the worker ends.

It runs none of the user's code, so it also works after a segfault, and while a trial holds the GIL.
"""

import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from snakesweep.runtime.connection import install_signal_pipe
from snakesweep.runtime.descendants import (
    DRAIN_TIMEOUT_S,
    become_subreaper,
    enable_kill_on_parent_exit,
    kill_descendants,
    poll_child,
    wait_for_child,
)


def start_supervisor(worker_socket: socket.socket) -> None:
    """Fork, and return only in the child. The parent supervises it, and exits with its status."""
    if sys.platform != "linux":
        return
    become_subreaper()
    # Launchers signal the whole process group, and the supervisor must outlive the child.
    blocked_signals = signal.valid_signals() - {signal.SIGCHLD}
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked_signals)
    if child_pid := os.fork():
        _wait_for_exit_or_disconnect(child_pid, worker_socket)
        status = wait_for_child(child_pid)
        kill_descendants(drain_timeout_s=0 if status else DRAIN_TIMEOUT_S)
        _exit_with_status(status)
    enable_kill_on_parent_exit()
    signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _wait_for_exit_or_disconnect(child_pid: int, worker_socket: socket.socket) -> None:
    """Wait until the child exits, and kill it if the worker's end of the socket closes first."""
    signal_pipe = install_signal_pipe()
    signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
    poller = select.poll()
    poller.register(signal_pipe, select.POLLIN)
    poller.register(worker_socket, select.POLLRDHUP)  # the messages are for the child
    while not poll_child(child_pid):
        if worker_socket.fileno() in dict(poller.poll()):
            os.kill(child_pid, signal.SIGKILL)
            return
        os.read(signal_pipe, 65536)


def _exit_with_status(status: int) -> NoReturn:
    """Exit with `status`, or by the signal `-status`, from which the worker infers the cause."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would overwrite the child's core dump
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status)
