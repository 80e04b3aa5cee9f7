"""The attribution of GPU energy to trials."""

import os

import pynvml
import pytest

from snakesweep.worker.energy import EnergyMeter


@pytest.fixture
def energy_file(project, monkeypatch):
    """A GPU whose energy is the number in joules.txt."""
    file = project.write_file("joules.txt", "0")
    monkeypatch.setattr("snakesweep.worker.energy.list_visible_devices", lambda: ["0"])
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    millijoules = lambda _: 1000 * int(file.read_text())  # noqa: E731
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)
    return file


def test_energy_meter_with_shared_gpu_splits_energy(energy_file):
    meter = EnergyMeter(1)
    meter.start_measurement("a")
    energy_file.write_text("10")
    meter.start_measurement("b")
    energy_file.write_text("30")
    assert meter.stop_measurement("a") == 20
    energy_file.write_text("35")
    assert meter.stop_measurement("b") == 15


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="has NVIDIA's driver")
def test_energy_meter_without_driver_returns_none(monkeypatch):
    monkeypatch.setattr("snakesweep.worker.energy.list_visible_devices", lambda: ["0"])
    meter = EnergyMeter(1)
    meter.start_measurement("a")
    assert meter.stop_measurement("a") is None
