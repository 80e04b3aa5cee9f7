"""No process that a trial starts outlives it, however it detaches."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from helpers.project import wait_until

# Starts a daemon in its own session that ignores SIGTERM, and waits until it holds `daemon.lock`.
# Fails if an earlier daemon still holds that lock.
DAEMON_SCRIPT = """
    flock --nonblock daemon.lock true || exit 9
    rm -f started
    (setsid flock --no-fork daemon.lock sh -c \\
        'trap "" TERM; echo $$ >> daemon.pids; touch started; exec sleep 300' &)
    until [ -e started ]; do sleep 0.02; done
"""
FUNCTION_TASK = "task: train.py:train"
COMMAND_TASK = "command: python train.py"
MODES = [(FUNCTION_TASK, ""), (FUNCTION_TASK, "reuse_process: true"), (COMMAND_TASK, "")]


def write_task(project, statement):
    """Write train.py, which starts the daemon and then runs `statement`, in either kind of task."""
    project.write_file("daemon.sh", DAEMON_SCRIPT)
    project.write_file(
        "train.py",
        f"""
        import ctypes, os, subprocess, time
        def train(config):
            is_retry = os.path.exists("daemon.pids")
            subprocess.run(["sh", "daemon.sh"], check=True)
            {statement}
        if __name__ == "__main__":
            train(None)
        """,
    )


def list_running_daemons(project):
    daemons = []
    for pid in (project.root / "daemon.pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(int(pid))).status() != psutil.STATUS_ZOMBIE:
                daemons.append(process)
    return daemons


@pytest.mark.parametrize("task", [FUNCTION_TASK, COMMAND_TASK])
def test_daemon_of_finished_trial_ends_before_next_trial(project, task):
    write_task(project, "pass")
    project.write_experiment("grid: {x: [1, 2]}", task)
    project.run_in_process()
    assert list(project.read_table().status) == ["done", "done"]
    assert list_running_daemons(project) == []


@pytest.mark.parametrize(("task", "body"), MODES)
@pytest.mark.parametrize(
    ("statement", "error"), [("ctypes.string_at(0)", "SIGSEGV"), ("time.sleep(300)", "timeout")]
)
def test_daemon_of_failed_trial_is_killed(project, monkeypatch, task, body, statement, error):
    monkeypatch.setattr("snakesweep.worker.monitor.GRACE_PERIOD_S", 0.5)
    write_task(project, statement)
    project.write_experiment(body + ("\ntimeout: 4s" if error == "timeout" else ""), task)
    project.run_in_process()
    assert error in project.read_table().error[0]
    assert list_running_daemons(project) == []


@pytest.mark.parametrize(("task", "body"), MODES)
def test_daemon_after_worker_sigkill_is_killed(project, task, body):
    write_task(project, "ctypes.PyDLL(None).sleep(300)")  # holds the GIL
    project.write_experiment(body, task)
    worker = project.start_program("snakesweep", "worker", "e")
    project.wait_for_file("started")
    descendants = psutil.Process(worker.pid).children(recursive=True)
    assert set(list_running_daemons(project)) < set(descendants)
    worker.kill()
    wait_until(lambda: not list_running_daemons(project), timeout_s=30)


def test_retry_after_supervisor_sigkill_kills_surviving_daemon(project):
    write_task(project, "is_retry or time.sleep(300)")
    project.write_experiment(task=COMMAND_TASK)
    worker = project.start_program("snakesweep", "worker", "e")
    project.wait_for_file("started")
    [supervisor] = psutil.Process(worker.pid).children()
    os.killpg(supervisor.pid, signal.SIGKILL)
    project.wait_for_exit(worker, expected_exit_code=1)
    assert len(list_running_daemons(project)) == 1
    assert project.run_in_process().trial_results[0].status == "done"
    assert list_running_daemons(project) == []


@pytest.mark.parametrize(
    "command", ["timeout 1h python work.py", "setsid --wait python work.py", "python launch.py"]
)
def test_program_in_other_process_group_receives_stop_request(project, command):
    project.write_file(
        "launch.py", "import subprocess\nsubprocess.run(['python', 'work.py'], process_group=0)"
    )
    project.write_file(
        "work.py",
        """
        import signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        open("started", "w")
        signal.sigwait([signal.SIGTERM])
        time.sleep(1)
        open("saved", "w")
        """,
    )
    project.write_experiment(task=f"command: {command}")
    worker = project.start_program("snakesweep", "worker", "e")
    project.wait_for_file("started")
    worker.terminate()
    project.wait_for_exit(worker, expected_exit_code=1)
    assert (project.root / "saved").exists()
