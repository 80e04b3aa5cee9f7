"""Expiring exclusive locks, which prevent two workers from running the same trial.

`flock` is local to a node on many cluster file systems, so a lease is a hard link to its owner's
heartbeat file. Creating a link is atomic, also on NFS, and one update of the file's modification
time renews all of the owner's leases.
"""

import atexit
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from snakesweep.filesystem import atomic_write, reraise_unless_missing

logger = logging.getLogger(__name__)

LEASE_DURATION_S = 30  # a lease expires this long after its last renewal
ACQUIRE_RETRY_INTERVAL_S = 0.1
HEARTBEAT_INTERVAL_S = 3
STALE_HEARTBEAT_RETENTION_S = 3600  # the age at which a killed process's heartbeat file is removed


class LeaseOwner(NamedTuple):
    """The content of a heartbeat file, which identifies one thread of one process."""

    token: str
    host: str
    pid: str

    @classmethod
    def decode(cls, content: bytes) -> Self:
        fields = content.decode(errors="replace").split()
        return cls(*fields) if len(fields) == 3 else cls("torn", "", "")  # after a power failure

    def is_dead_local_process(self) -> bool:
        if self.host != _get_host_id():
            return False
        import psutil  # seldom needed, and slow to import for each of thousands of jobs

        try:
            os.kill(int(self.pid), 0)  # since /proc may hide another user's process
            return bool(psutil.Process(int(self.pid)).status() == psutil.STATUS_ZOMBIE)
        except (OSError, psutil.Error) as error:
            return isinstance(error, ProcessLookupError | psutil.NoSuchProcess)


class Heartbeat:
    """A file that names its owner, and that a thread touches while the process is alive."""

    def __init__(self, directory: Path) -> None:
        self.owner = LeaseOwner(secrets.token_hex(6), _get_host_id(), str(os.getpid()))
        self._path = directory.absolute() / f".heartbeat-{self.owner.token}"
        threading.Thread(target=self._renew_forever, daemon=True).start()
        atexit.register(self._remove_file)

    def create_link(self, path: Path) -> None:
        try:
            os.link(self._path, path)
        except FileNotFoundError:
            self._create_file()
            os.link(self._path, path)

    def _create_file(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        for other in self._path.parent.glob(".heartbeat-*"):
            with suppress(FileNotFoundError):
                if time.time() - other.stat().st_mtime > STALE_HEARTBEAT_RETENTION_S:
                    other.unlink()
        with atomic_write(self._path) as file:
            file.write(" ".join(self.owner).encode())

    def _renew_forever(self) -> None:
        while True:
            time.sleep(HEARTBEAT_INTERVAL_S)
            with suppress(OSError):
                os.utime(self._path)

    def _remove_file(self) -> None:
        with suppress(OSError):
            self._path.unlink()


_heartbeats: dict[tuple[str, int], Heartbeat] = {}


def get_heartbeat(directory: Path) -> Heartbeat:
    """Return the heartbeat of this thread in `directory`.

    Each directory has its own, because some file systems allow hard links only within a directory.
    """
    key = os.path.abspath(directory), threading.get_ident()
    return _heartbeats.get(key) or _heartbeats.setdefault(key, Heartbeat(directory))


@cache
def _get_host_id() -> str:
    """Return the host name and the PID namespace, since containers can share a host name."""
    return f"{socket.gethostname()}/{os.path.basename(os.path.realpath('/proc/self/ns/pid'))}"


class Lease:
    """An exclusive lease on `path`, which expires `LEASE_DURATION_S` after its last renewal.

    Reuse one instance across `try_acquire()` calls: expiry is measured on the local monotonic
    clock, so clock skew between hosts has no effect.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._observed_state: tuple[LeaseOwner, float] | None = None  # owner and renewal time
        self._observed_at = 0.0
        self._takeover_lease: Lease | None = None
        self.has_seen_renewal = False  # the owner renewed it between the last two observations

    def try_acquire(self) -> bool:
        """Acquire the lease if it is free or stale, and return whether this thread now owns it."""
        heartbeat = get_heartbeat(self._path.parent)
        try:
            heartbeat.create_link(self._path)
        except FileExistsError:
            owner = self._observe_owner()
            if owner is None:
                return False
            if owner != heartbeat.owner:  # equal if NFS repeated a request that had succeeded
                return self._take_over_if_stale(owner)
        logger.debug("acquired lease %s", self._path)
        return True

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Wait for the lease, and hold it until the `with` block ends."""
        while not self.try_acquire():
            time.sleep(ACQUIRE_RETRY_INTERVAL_S)
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        """Release the lease, unless another owner holds it."""
        state = _read_lease(self._path)
        if state and state[0] == get_heartbeat(self._path.parent).owner:
            self._path.unlink(missing_ok=True)
            logger.debug("released lease %s", self._path)

    def _observe_owner(self) -> LeaseOwner | None:
        """Return the current owner, and restart the expiry timer if the lease has changed."""
        state = _read_lease(self._path)
        if state is None:
            return None
        previous = self._observed_state
        self.has_seen_renewal = bool(previous and state != previous and state[0] == previous[0])
        if state != previous:
            self._observed_state = state
            self._observed_at = time.monotonic()
            self._takeover_lease = None
        return state[0]

    def _take_over_if_stale(self, owner: LeaseOwner) -> bool:
        unrenewed_s = time.monotonic() - self._observed_at
        if unrenewed_s >= LEASE_DURATION_S:
            reason = f"not renewed for {unrenewed_s:.0f} s"
        elif owner.is_dead_local_process():
            reason = "the process has exited"
        else:
            return False
        if not self._take_over(owner):
            return False
        logger.info(
            "took over lease %s from process %s on %s: %s",
            self._path,
            owner.pid,
            owner.host,
            reason,
        )
        return True

    def _take_over(self, stale_owner: LeaseOwner) -> bool:
        """Replace the lease of `stale_owner`, and return whether that succeeded.

        Several workers may try at once. A second lease, named after `stale_owner`, selects one.
        """
        path = self._path.with_name(f"{self._path.name}.{stale_owner.token}")
        takeover_lease = self._takeover_lease or Lease(path)
        self._takeover_lease = takeover_lease
        if not takeover_lease.try_acquire():
            return False
        state = self._observed_state
        if self._observe_owner() and self._observed_state == state:
            os.replace(path, self._path)
            return True
        takeover_lease.release()
        return False


def is_lease_active(path: Path) -> bool:
    """Return whether the lease at `path` was renewed recently by a live process.

    This compares the clocks of different hosts, so use it for reports, never for a takeover.
    """
    state = _read_lease(path)
    return bool(
        state and time.time() - state[1] < LEASE_DURATION_S and not state[0].is_dead_local_process()
    )


def _read_lease(path: Path) -> tuple[LeaseOwner, float] | None:
    """Return the owner and the renewal time of a lease, or None if the lease is free."""
    try:
        with open(path, "rb") as file:  # opening bypasses the NFS attribute cache
            return LeaseOwner.decode(file.read()), os.fstat(file.fileno()).st_mtime
    except OSError as error:
        reraise_unless_missing(error)
        return None
