"""Tells the built-in rules from the user's."""

import os

from snakesweep.workflow.snakemake_patches.workflow_adapter import WorkflowAdapter
from snakesweep.workflow.steps import Step


class RuleCatalog:
    """Identifies the rules of a parsed workflow.

    Names cannot do that, since an importing workflow may rename rules. Nor can the directory,
    since the user of a clone may add files to `rules/`.
    """

    def __init__(self, adapter: WorkflowAdapter) -> None:
        self._adapter = adapter

    def get_step(self, rule: str) -> Step | None:
        """Return the step of a built-in rule, or None for `all` and for the user's rules."""
        step = self._adapter.get_rule_param(rule, "step")
        return step if isinstance(step, Step) else None

    def is_user_rule(self, rule: str) -> bool:
        return not (self.get_step(rule) or self._is_default_rule(rule))

    def find_default_rule(self) -> str | None:
        """Return the current name of the built-in rule `all`, if the workflow includes it."""
        return next(filter(self._is_default_rule, self._adapter.list_rules()), None)

    def _is_default_rule(self, rule: str) -> bool:
        snakefile_directory = os.path.dirname(self._adapter.rules_directory)
        is_in_snakefile = self._adapter.get_rule_directory(rule) == snakefile_directory
        return is_in_snakefile and "all" in rule.split("_")
