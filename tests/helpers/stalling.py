"""A task that stalls after a checkpoint, for tests of takeover and resuming."""

from helpers.project import wait_until

# Runs six epochs. The first time that x=1 reaches epoch 3, it writes its worker's process id to
# the file `stalled`, and blocks until the file `go` exists.
STALLING_TASK = """
    import os, psutil, random, time
    def train(config, trial):
        state = trial.load() or {"epoch": 0, "total": 0}
        for epoch in range(state["epoch"], 6):
            if (config.x, epoch) == (1, 3) and not os.path.exists("stalled"):
                worker_pid = psutil.Process(os.getsid(0)).ppid()
                print(worker_pid, file=open("stalled.tmp", "w"), flush=True)
                os.rename("stalled.tmp", "stalled")
                while not os.path.exists("go"):
                    time.sleep(0.05)
            print(config.x, epoch, file=open("calls.txt", "a"), flush=True)
            state = {"epoch": epoch + 1, "total": state["total"] + random.random()}
            trial.log(epoch, total=state["total"])
            trial.save(state)
"""


def stalled_worker(project):
    """Wait until the task stalls, and return the process id of its worker."""
    wait_until((project.root / "stalled").exists)
    return int((project.root / "stalled").read_text())


def assert_resumed_without_a_trace(project):
    """Assert that the resumed trial has the other trial's curve, and that no epoch ran twice."""
    first, second = (list(rows.total) for _, rows in project.read_table("curves").groupby("trial"))
    assert first == second
    assert sorted(project.pop_calls()) == [f"{x} {epoch}" for x in (1, 2) for epoch in range(6)]
