"""Connects the progress display and the console filter to Snakemake's logger."""

from collections.abc import Callable

from snakesweep.workflow.console_filter import ConsoleFilter
from snakesweep.workflow.progress_display import ProgressDisplay
from snakesweep.workflow.rule_catalog import RuleCatalog
from snakesweep.workflow.snakemake_patches.log_events import SNAKEMAKE_LOGGER, find_console_handler
from snakesweep.workflow.snakemake_patches.workflow_adapter import WorkflowAdapter


class RunConsole:
    """Replaces Snakemake's job blocks with a progress display, as far as its options allow."""

    def __init__(
        self,
        adapter: WorkflowAdapter,
        rules: RuleCatalog,
        job_count: int,
        has_experiments: Callable[[], bool],
    ) -> None:
        self._adapter = adapter
        self.display = ProgressDisplay(rules)
        SNAKEMAKE_LOGGER.addFilter(self.display.tracker)
        self._filter = ConsoleFilter(self.display.tracker, job_count, has_experiments)
        # With --verbose, the console keeps every message and progress is printed as plain lines.
        self._handler = None if adapter.is_verbose else find_console_handler()
        if self._handler:
            self._handler.addFilter(self._filter)

    @property
    def is_interrupted(self) -> bool:
        """Whether the user has pressed Ctrl-C."""
        return self.display.tracker.is_interrupted

    def apply_options(self) -> None:
        """Apply `--no-hooks`, `--quiet` and `--dry-run`. Call it once the workflow is parsed."""
        if self._adapter.has_hooks_disabled:
            # The display starts in a hook, so nothing would replace the job blocks.
            if self._handler:
                self._handler.removeFilter(self._filter)
        elif self._adapter.should_show_progress:
            self.display.enable(self._handler, has_color=self._adapter.has_color)
