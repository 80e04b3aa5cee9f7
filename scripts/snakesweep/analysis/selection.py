"""Groups configs by the displayed fields, and selects the best config of each group."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from snakesweep.analysis.summary import ConfigSummary
from snakesweep.values import Config, to_value_key, values_match

GroupKey = tuple[str, ...]


class ConfigGroup(NamedTuple):
    """The configs that have the same values of the displayed fields."""

    field_values: Config
    selected: ConfigSummary | None  # None if the group lacks the config that `choose_at` selects
    candidates: list[ConfigSummary]


def get_group_key(config: Config, fields: Sequence[str]) -> GroupKey:
    """Return the values of `fields` as a hashable key. A missing field differs from null."""
    return tuple(to_value_key(config[name]) if name in config else "" for name in fields)


def select_best_configs(
    ranked: list[ConfigSummary],
    displayed_fields: list[str],
    hidden_fields: list[str],
    choose_at: Config,
    replicate_fields: Container[str],
) -> list[ConfigGroup]:
    """Return the groups in the ranking order of their selected configs.

    `choose_at` holds values of displayed fields. The `hidden_fields` values that are best there
    are selected in all groups. If any of `replicate_fields` is displayed, the config with the best
    mean is selected first and then split by that field.
    """
    fields = [name for name in displayed_fields if name not in replicate_fields]
    groups = _group_by_fields(ranked, fields)
    if choose_at:
        config_groups = _select_at_reference(groups, fields, hidden_fields, choose_at)
        _sort_by_ranking(config_groups, ranked)
    else:
        config_groups = [_build_config_group(group, fields, group[0]) for group in groups]
    if displayed_replicates := [name for name in displayed_fields if name in replicate_fields]:
        return _split_by_replicate(config_groups, displayed_replicates)
    return config_groups


def _group_by_fields(ranked: list[ConfigSummary], fields: list[str]) -> list[list[ConfigSummary]]:
    """Group the configs by their values of `fields`. Groups and their members stay best first."""
    groups = defaultdict(list)
    for summary in ranked:
        groups[get_group_key(summary.config, fields)].append(summary)
    return list(groups.values())


def _select_at_reference(
    groups: list[list[ConfigSummary]],
    fields: list[str],
    hidden_fields: list[str],
    choose_at: Config,
) -> list[ConfigGroup]:
    """Select in each group the `hidden_fields` values that are best in its reference group.

    The reference group matches `choose_at`, and has the same values of all other `fields`.
    """
    free_fields = [name for name in fields if name not in choose_at]
    best_hidden_keys: dict[GroupKey, GroupKey] = {}
    for group in groups:
        config = group[0].config
        if _has_values(config, choose_at):
            free_key = get_group_key(config, free_fields)
            best_hidden_keys.setdefault(free_key, get_group_key(config, hidden_fields))

    config_groups = []
    for group in groups:
        hidden_key = best_hidden_keys.get(get_group_key(group[0].config, free_fields))
        selected = _find_by_key(group, hidden_fields, hidden_key)
        config_groups.append(_build_config_group(group, fields, selected))
    return config_groups


def _has_values(config: Config, expected: Config) -> bool:
    return all(name in config and values_match(config[name], expected[name]) for name in expected)


def _find_by_key(
    summaries: list[ConfigSummary], fields: list[str], key: GroupKey | None
) -> ConfigSummary | None:
    for summary in summaries:
        if get_group_key(summary.config, fields) == key:
            return summary
    return None


def _build_config_group(
    group: list[ConfigSummary], fields: list[str], selected: ConfigSummary | None
) -> ConfigGroup:
    config = group[0].config
    field_values = {name: config[name] for name in fields if name in config}
    candidates = [summary for summary in group if summary is not selected]
    return ConfigGroup(field_values, selected, candidates)


def _sort_by_ranking(config_groups: list[ConfigGroup], ranked: list[ConfigSummary]) -> None:
    """Sort in place by the ranking index of the selected config. Groups without one come last."""
    ranking_indices = {summary.grid_index: index for index, summary in enumerate(ranked)}

    def get_ranking_index(group: ConfigGroup) -> int:
        return ranking_indices[group.selected.grid_index] if group.selected else len(ranked)

    config_groups.sort(key=get_ranking_index)


def _split_by_replicate(config_groups: list[ConfigGroup], fields: list[str]) -> list[ConfigGroup]:
    """Split each selected config by its values of `fields`, into groups without candidates."""
    replicate_groups = []
    for group in config_groups:
        if not group.selected:
            continue
        trials_by_key = defaultdict(list)
        for result in group.selected.trials:
            trials_by_key[get_group_key(result.trial.config, fields)].append(result)
        for trials in trials_by_key.values():
            field_values = group.field_values | {
                name: trials[0].trial.config.get(name) for name in fields
            }
            summary = group.selected.select_trials(trials)
            replicate_groups.append(ConfigGroup(field_values, summary, []))
    return replicate_groups
