"""Device selection and library labels, with a fake torch."""

import sys
from types import SimpleNamespace

import pytest

from snakesweep.runtime import main


@pytest.mark.parametrize(("visible", "per_rank", "device"), [(8, 1, 3), (1, 1, 0), (8, 2, 6)])
def test_select_device_returns_own_or_bound_gpu(monkeypatch, visible, per_rank, device):
    from snakesweep.distributed import devices

    selected = []
    cuda = SimpleNamespace(
        is_available=lambda: True, device_count=lambda: visible, set_device=selected.append
    )
    monkeypatch.setattr(devices, "torch", SimpleNamespace(cuda=cuda))
    assert devices.select_device(None, per_rank, local_rank=3) == f"cuda:{device}"
    assert selected == [device]


def test_describe_libraries_with_rocm_build_names_rocm(monkeypatch):
    version = SimpleNamespace(__version__="2.11.0", hip="7.1.1", cuda=None)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(version=version))
    assert main.describe_libraries("RCCL 2.27.7") == "torch 2.11.0, ROCm 7.1.1, RCCL 2.27.7"
