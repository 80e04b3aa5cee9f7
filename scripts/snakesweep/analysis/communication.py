"""Reads a communication test's measurements, and detects slow links and hosts."""

from collections import defaultdict
from collections.abc import Iterator

from snakesweep.analysis.results import Results, TrialResult
from snakesweep.values import Config

# A fraction of the reference bandwidth. A link that has lost half of its lanes is below it.
SLOW_LINK_BANDWIDTH_FRACTION = 0.6
MIN_HOSTS_FOR_SLOW_HOST_DETECTION = 3


def iterate_measurements(
    results: Results, *, is_pairwise: bool
) -> Iterator[tuple[TrialResult, list[Config]]]:
    """Yield each trial with its measurements. Failed trials are included, for diagnosis."""
    for result in results.trial_results:
        is_pairwise_trial = result.trial.config["collective"] == "pairwise"
        if is_pairwise_trial != is_pairwise or not result.record.curve_names:
            continue
        measurements = list(results.read_metrics_by_step(result).values())
        if is_pairwise:
            measurements = flag_slow_links(measurements)
        yield result, measurements


def flag_slow_links(links: list[Config]) -> list[Config]:
    """Add `relative_bw` and `slow`. Inter-host and intra-host links are compared separately."""
    reference_bandwidths = _compute_reference_bandwidths(links)
    flagged_links = []
    for link in links:
        ratio = link["busbw_GBps"] / reference_bandwidths[_is_inter_host(link)]
        is_slow = ratio < SLOW_LINK_BANDWIDTH_FRACTION
        flagged_links.append(link | {"relative_bw": ratio, "slow": is_slow})
    return flagged_links


def find_slow_hosts(links: list[Config]) -> list[str]:
    """Return the hosts whose outgoing links, or incoming links, are all slow."""
    slow_flags = defaultdict(list)
    for link in filter(_is_inter_host, links):
        for end in ("from_host", "to_host"):
            slow_flags[link[end], end].append(link["slow"])
    hosts = {host for host, _ in slow_flags}
    if len(hosts) < MIN_HOSTS_FOR_SLOW_HOST_DETECTION:
        return []
    return sorted({host for (host, _), flags in slow_flags.items() if all(flags)})


def _compute_reference_bandwidths(links: list[Config]) -> dict[bool, float]:
    """Return the upper quartile of the bandwidths, keyed by whether links are inter-host.

    The median would not do, since one slow node of three affects four of the six links.
    """
    bandwidths_by_kind = defaultdict(list)
    for link in links:
        bandwidths_by_kind[_is_inter_host(link)].append(link["busbw_GBps"])
    quartiles = {}
    for is_inter_host, bandwidths in bandwidths_by_kind.items():
        quartiles[is_inter_host] = sorted(bandwidths)[3 * len(bandwidths) // 4]
    return quartiles


def _is_inter_host(link: Config) -> bool:
    return bool(link["from_host"] != link["to_host"])
