"""A project that reports the runtime environment of its trials."""

# Also starts a spawned pool, whose processes must find snakesweep and the frozen code.
PYTHON_PREFIX_TASK = """
    import multiprocessing, os, sys
    def prefix(config):
        return sys.prefix
    def train(config, trial):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return {"prefix": pool.apply(prefix, [config]), "mark": os.environ.get("MARK")}
"""

SOFTWARE_GRID = """
    experiments:
      e: {task: train.py:train, fixed: {RANKS}}
      command: {command: 'sh mark.sh "{text}"', fixed: {text: "a'b $HOME;"}}
"""


def write_software_project(project, site, ranks="ranks: 2"):
    project.write_file("config/site.yaml", site)
    project.write_file("config/grid.yaml", SOFTWARE_GRID.replace("RANKS", ranks))
    project.write_file("train.py", PYTHON_PREFIX_TASK)
    project.write_file("mark.sh", r"""echo "{\"mark\": \"$MARK $1\"}" >$SNAKESWEEP_METRICS""")


def read_environment_metrics(project):
    [function] = project.read_table().itertuples()
    return function.prefix, function.mark, project.read_table(experiment="command").mark[0]
