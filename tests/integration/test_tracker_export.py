"""`snakesweep export`, through the real clients in offline mode."""

import json
import struct
from zipfile import ZipFile

import pytest
from wandb.proto.wandb_internal_pb2 import Record

TASK = """
    def train(config, trial):
        assert config.x != 3
        for step in (1, 2):
            trial.log(step, loss=config.x / step)
        return {"test": 7 * config.x}
"""


def read_wandb_runs(directory):
    for file in directory.glob("wandb/offline-run-*/*.wandb"):
        data, offset, records = file.read_bytes(), 7, []  # a header, and one before each record
        while offset < len(data):
            [length] = struct.unpack_from("<H", data, offset + 4)
            records.append(Record.FromString(data[offset + 7 : (offset := offset + 7 + length)]))

        def decode_items(items):
            return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

        [run] = [record.run for record in records if record.HasField("run")]
        history = [decode_items(r.history.item) for r in records if r.HasField("history")]
        summary = decode_items(item for record in records for item in record.summary.update)
        curve = [(line["step"], line["loss"]) for line in history]
        yield run.display_name, decode_items(run.config.update)["x"], curve, summary["test"]


def read_comet_runs(directory):
    for file in directory.glob("*.zip"):
        messages = [
            json.loads(m)["payload"] for m in ZipFile(file).read("messages.json").split(b"\n")[:-1]
        ]
        [name] = {m["value"] for m in messages if m.get("key") == "Name"}
        [x] = [
            m["param"]["paramValue"] for m in messages if m.get("param", {}).get("paramName") == "x"
        ]
        metrics = [m["metric"] for m in messages if "metric" in m]
        curve = [(m["step"], m["metricValue"]) for m in metrics if m["metricName"] == "loss"]
        [test] = [m["metricValue"] for m in metrics if m["metricName"] == "test"]
        yield name, x, curve, test


@pytest.mark.parametrize(
    ("tracker", "read_runs"), [("wandb", read_wandb_runs), ("comet", read_comet_runs)]
)
def test_export_when_repeated_sends_only_new_trials(project, monkeypatch, tracker, read_runs):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("COMET_ERROR_TRACKING_ENABLE", "false")
    monkeypatch.setenv("HOME", str(project.root))
    project.write_file("train.py", TASK)
    for values in ([1, 3], [2, 1, 3]):
        project.write_experiment(f"grid: {{x: {values}}}")
        project.run_in_process()
        output = project.run_snakesweep("export", "e", "--to", tracker, "--offline")
        assert "Exported 1 trial." in output
        assert "1 unfinished trial" in output
    assert sorted(read_runs(project.root / "results/e/exports" / tracker)) == [
        ("x=1", 1, [(1, 1), (2, 0.5)], 7),
        ("x=2", 2, [(1, 2), (2, 1)], 14),
    ]
