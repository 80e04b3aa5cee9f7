"""Classification of exit statuses, exceptions and foreign text."""

import pytest

from snakesweep.exceptions import TrialError
from snakesweep.runtime.failures import FailureKind, classify_exception, create_exit_failure


class OutOfMemoryError(RuntimeError):
    """Has the name of torch's exception for GPU memory."""


@pytest.mark.parametrize(
    ("exception", "expected"),
    [
        (MemoryError(), FailureKind.OUT_OF_MEMORY),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), FailureKind.OUT_OF_MEMORY),
        (RuntimeError("DataLoader worker is killed by signal: Killed."), FailureKind.OUT_OF_MEMORY),
        (RuntimeError("process 0 terminated with exit code 137"), FailureKind.OUT_OF_MEMORY),
        (OutOfMemoryError("CUDA out of memory"), FailureKind.OTHER),
        (RuntimeError("Connection closed by peer"), FailureKind.PEER_DISCONNECT),
        (TrialError("killed by SIGKILL"), FailureKind.OTHER),
    ],
)
def test_classify_exception_uses_type_and_foreign_text(exception, expected):
    assert classify_exception(exception) is expected


def test_classify_exception_of_own_error_uses_cause():
    error = TrialError("cannot load the dataset")
    error.__cause__ = MemoryError()
    assert classify_exception(error) is FailureKind.OUT_OF_MEMORY


@pytest.mark.parametrize(
    ("status", "last_line", "expected_message", "expected_kind"),
    [
        (-9, "", "killed by SIGKILL (out of memory?)", FailureKind.OUT_OF_MEMORY),
        (137, "", "exit code 137", FailureKind.OUT_OF_MEMORY),
        (1, "MemoryError", "exit code 1: MemoryError", FailureKind.OUT_OF_MEMORY),
        (1, "reset by peer", "exit code 1: reset by peer", FailureKind.PEER_DISCONNECT),
        (-11, "", "killed by SIGSEGV", FailureKind.OTHER),
    ],
)
def test_create_exit_failure_uses_status_and_last_line(
    status, last_line, expected_message, expected_kind
):
    failure = create_exit_failure(status, last_line)
    assert (failure.message, failure.kind) == (expected_message, expected_kind)
