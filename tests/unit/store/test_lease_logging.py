"""The log records that trace leases."""

import logging
import subprocess

import pytest

from snakesweep.store import lease
from snakesweep.store.lease import Lease


@pytest.fixture
def lease_log(caplog, monkeypatch):
    """Capture directly, since `configure_logging` disables propagation to the root logger."""
    monkeypatch.setattr(lease.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(lease.logger, "propagate", False)
    caplog.set_level(logging.DEBUG, lease.logger.name)
    return caplog


def test_lease_acquire_and_release_log_at_debug(tmp_path, lease_log):
    path = tmp_path / "trial"
    with Lease(path).hold():
        pass
    assert [(record.levelname, record.message) for record in lease_log.records] == [
        ("DEBUG", f"acquired lease {path}"),
        ("DEBUG", f"released lease {path}"),
    ]


def test_lease_takeover_after_expiry_logs_owner_and_reason(tmp_path, lease_log, monkeypatch):
    path = tmp_path / "trial"
    path.write_text("token node7 123")
    assert not Lease(path).try_acquire()
    assert not lease_log.records
    monkeypatch.setattr(lease, "LEASE_DURATION_S", 0)
    assert Lease(path).try_acquire()
    assert lease_log.records[-1].levelname == "INFO"
    assert "from process 123 on node7: not renewed for" in lease_log.messages[-1]


def test_lease_takeover_from_exited_process_logs_reason(tmp_path, lease_log):
    with subprocess.Popen(["true"]) as process:
        host = lease.get_heartbeat(tmp_path).owner.host
    path = tmp_path / "trial"
    path.write_text(f"token {host} {process.pid}")
    assert Lease(path).try_acquire()
    assert lease_log.messages[-1].endswith(f"{process.pid} on {host}: the process has exited")
