"""The lower bound: a bare process pool, which records nothing until the end. WORK A B"""

import itertools
import sys
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

task_module, *sizes = sys.argv[1:]
train = import_module(task_module).train
configs = [{"a": a, "b": b} for a, b in itertools.product(*(range(int(n)) for n in sizes))]
# The default start method, forkserver, would repeat the imports in each worker.
with get_context("fork").Pool(2) as pool:
    results = pool.map(train, configs, chunksize=1)
Path("log.tsv").write_text("loss\n" + "".join(f"{result['loss']}\n" for result in results))
