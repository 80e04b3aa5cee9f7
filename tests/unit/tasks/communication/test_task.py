"""Timed collectives on this machine."""

from unittest.mock import Mock

import pytest

from snakesweep.analysis.communication import find_slow_hosts, flag_slow_links
from snakesweep.distributed.process_group import SingleProcessGroup
from snakesweep.exceptions import TrialError
from snakesweep.tasks.communication import task
from snakesweep.tasks.communication.collectives import CollectiveFactory
from snakesweep.tasks.communication.measurement import schedule_rounds


def write_communication_grid(project, entry):
    project.write_file("config/grid.yaml", f"communication:\n  e: {entry}\n")


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "broadcast"])
def test_train_one_mismatch_raises_trial_error(collective):
    class CorruptingProcessGroup(SingleProcessGroup):
        def bind_collective(self, collective, output, source):
            def run():
                output.copy_(source)
                if output.numel() == 1024:
                    output[77] += 1

            return run

    trial = Mock(group=CorruptingProcessGroup(), device="cpu")
    with pytest.raises(TrialError, match="1 values arrived wrong at 4,096 bytes"):
        task.train({"collective": collective, "max_size": "8K", "iterations": 1}, trial)


@pytest.mark.parametrize("ranks", [2, 100, 256, 257, 4096])
def test_addends_any_world_size_sum_exactly_and_include_every_rank(ranks):
    addends = CollectiveFactory(Mock(rank=0, size=ranks), "bf16", "cpu").addends
    assert addends.sum(0).max() <= 256
    assert addends.any(1).all()


def test_schedule_links_in_one_round_share_no_host():
    hosts = ["a", "a", "b", "b", "c", "d", "e"]
    schedule = schedule_rounds(hosts)
    assert len({link for links in schedule for link in links}) == 7 * 6 > len(schedule)
    for links in schedule:
        link_hosts = [host for link in links for host in {hosts[rank] for rank in link}]
        assert len(link_hosts) == len(set(link_hosts))


@pytest.mark.parametrize(
    ("slow_links", "slow_hosts"), [("", []), ("ab", []), ("ba bc", ["b"]), ("ab ba bc cb", ["b"])]
)
def test_slow_hosts_are_distinguished_from_slow_links(slow_links, slow_hosts):
    links = flag_slow_links(
        [
            {
                "from_host": a,
                "to_host": b,
                "busbw_GBps": 90 if a == b else 4 if a + b in slow_links else 10,
            }
            for a in "abc"
            for b in "abc"
        ]
    )
    assert [x["from_host"] + x["to_host"] for x in links if x["slow"]] == slow_links.split()
    assert find_slow_hosts(links) == slow_hosts


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ("collective: allreduce", "Did you mean 'all_reduce'?"),
        ("max_size: big", "'big' is not a size in bytes"),
        ("max_size: 1.5", "is not a size in bytes"),
        ("min_size: 1G", "above max_size"),
        ("backend: nccl, device: cpu", "only on GPUs"),
        ("collective: pairwise, ranks: 1", "at least two ranks"),
        ("rank: 2", "Did you mean 'ranks'?"),
    ],
)
def test_planning_invalid_fields_reports_grid_line(project, fields, error):
    write_communication_grid(project, f"{{fixed: {{{fields}}}}}")
    assert error in project.get_planning_error()
    assert "config/grid.yaml:2" in project.get_planning_error()


def test_planning_timed_jobs_request_exclusive_nodes_and_nccl_gpus(project):
    write_communication_grid(
        project, "{grid: {backend: [gloo, nccl], dtype: [fp32, fp16], nodes: 4}}"
    )
    gloo, nccl = project.plan_jobs()
    assert (len(gloo.trial_ids), gloo.request.gpus, nccl.request.gpus) == (2, 0, 1)
    assert (
        "--nodes=4 --cpus-per-task=1 --mem=4G --ntasks-per-node=1 --exclusive"
        in project.format_preview()
    )
