"""A trial process's connection to its worker, and its handling of SIGTERM."""

import _thread
import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from snakesweep.runtime.descendants import kill_process_tree
from snakesweep.runtime.protocol import (
    TOKEN_VARIABLE,
    Handshake,
    ProcessMessage,
    RungReached,
    WorkerMessage,
)


class WorkerConnection:
    """Takes over `worker_socket`, and receives the worker's messages on a background thread.

    When the worker's end closes, that thread kills this process and its descendants.
    """

    def __init__(self, worker_socket: socket.socket, rank: int, world_size: int) -> None:
        self.on_stop_request: Callable[[], None] = _trigger_user_sigterm_handler
        self._has_stop_request = False
        self._has_received_sigterm = False
        self._messages: SimpleQueue[Any] = SimpleQueue()
        self._lock = threading.RLock()
        self._fork_channel: Connection | None = None
        self._signal_pipe = install_signal_pipe()
        signal.signal(signal.SIGTERM, _ignore_signal)
        # Bound but not listening: torch can still bind the port, but no other socket gets it.
        self._port_reservation = socket.socket()
        self._port_reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        self._port_reservation.bind(("", 0))
        self._connection = Connection(worker_socket.detach())
        reserved_port = self._port_reservation.getsockname()[1]
        self.send(Handshake(rank, world_size, socket.gethostname(), reserved_port))
        os.register_at_fork(after_in_child=self._detach_after_fork)
        self._start_receiver()

    def attach_to_parent(self, channel: Connection) -> None:
        """In the fork that runs a trial, continue on `channel`, which the parent relays."""
        self._connection = channel
        self._fork_channel = None
        self._messages = SimpleQueue()
        self._lock = threading.RLock()  # the parent's receiver may have held it during the fork
        self._signal_pipe = install_signal_pipe()
        self._start_receiver()

    @contextmanager
    def forward_stop_requests(self, channel: Connection) -> Iterator[None]:
        """Within the block, pass stop requests to the fork at the other end of `channel`."""
        self._fork_channel = channel
        try:
            yield
        finally:
            with self._lock:
                self._fork_channel = None

    def send(self, message: object) -> None:
        with self._lock, suppress(OSError):  # `_receive_messages` handles a dead worker
            self._connection.send(message)

    def receive(self) -> Any:
        return self._messages.get()

    def should_continue(self, trial_id: str) -> bool:
        """Report that the trial reached a rung, and wait for the pruning decision."""
        self.send(RungReached(trial_id))
        return self.receive() is WorkerMessage.CONTINUE

    def should_stop(self) -> bool:
        return self._has_stop_request or self._has_received_sigterm

    def consume_signal(self) -> bool:
        """Return whether SIGTERM arrived since the last call."""
        with self._lock:
            self._read_signals()
            has_received_sigterm = self._has_received_sigterm
            self._has_received_sigterm = False
        return has_received_sigterm

    def _detach_after_fork(self) -> None:
        """Keep a forked child's SIGTERM from stopping the trial: a pool sends it routinely."""
        signal.set_wakeup_fd(-1)
        if signal.getsignal(signal.SIGTERM) is _ignore_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._connection.close()

    def _start_receiver(self) -> None:
        # `threading.Thread.start` would wait for the thread, which delays every fork.
        _thread.start_new_thread(self._receive_messages, ())

    def _receive_messages(self) -> None:
        poller = select.poll()  # `select.select` rejects descriptors above 1023
        poller.register(self._connection, select.POLLIN)
        poller.register(self._signal_pipe, select.POLLIN)
        with suppress(EOFError, OSError):
            while True:
                if self._signal_pipe in dict(poller.poll()):
                    self._read_signals()
                elif (message := self._connection.recv()) is WorkerMessage.STOP_REQUEST:
                    self._handle_stop_request()
                else:
                    self._messages.put(message)
        # The worker has aborted or died. Even `kill -9` closes its end of the connection.
        kill_process_tree()

    def _read_signals(self) -> None:
        with self._lock, suppress(BlockingIOError):
            if signal.SIGTERM in os.read(self._signal_pipe, 65536):
                self._has_received_sigterm = True
                self.send(ProcessMessage.SIGTERM_RECEIVED)

    def _handle_stop_request(self) -> None:
        was_stopping = self.should_stop()
        self._has_stop_request = True
        with self._lock, suppress(OSError):  # the fork may have exited
            if self._fork_channel:
                self._fork_channel.send(WorkerMessage.STOP_REQUEST)
        if not (was_stopping or self._fork_channel):
            self.on_stop_request()


def connect_to_worker(worker_address: str) -> socket.socket:
    """Return an authenticated socket to the worker at `HOST:PORT`."""
    host, _, port = worker_address.rpartition(":")
    worker_socket = socket.create_connection((host, int(port)))
    worker_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    worker_socket.sendall(os.environ.pop(TOKEN_VARIABLE).encode())
    return worker_socket


def install_signal_pipe() -> int:
    """Return a descriptor that receives each signal's number, even if the user handles it."""
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    return read_end


def _trigger_user_sigterm_handler() -> None:
    if signal.getsignal(signal.SIGTERM) is not _ignore_signal:
        os.kill(os.getpid(), signal.SIGTERM)


def _ignore_signal(_number: int, _frame: object) -> None:
    """Let the trial run until its next checkpoint, or until the worker kills this process."""
