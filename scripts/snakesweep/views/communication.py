"""Writes a communication test's TSV files, and builds its table for the terminal and report."""

from snakesweep.analysis.communication import find_slow_hosts, iterate_measurements
from snakesweep.analysis.results import Results
from snakesweep.values import Config, format_config, format_value
from snakesweep.views.formatting import format_byte_size, format_count
from snakesweep.views.table import Table
from snakesweep.views.tsv import write_tsv

IS_PAIRWISE_BY_TABLE_FILE = {
    "measurements.tsv": False,
    "pairs.tsv": True,
}
PROVENANCE_COLUMNS = ("hostname", "device_name", "libraries", "slurm_job", "started_at")
MAX_LINKS_LISTED = 4


def write_communication_tables(results: Results) -> None:
    """Write measurements.tsv and pairs.tsv. Delete either file if it would have no rows."""
    for file_name, is_pairwise in IS_PAIRWISE_BY_TABLE_FILE.items():
        path = results.experiment.directory / file_name
        rows = _build_measurement_rows(results, is_pairwise)
        if rows:
            header = list(rows[0])
            write_tsv(path, header, (list(map(row.get, header)) for row in rows))
        else:
            path.unlink(missing_ok=True)


def build_communication_table(results: Results) -> Table:
    """Build a row for each trial of a collective, and a note for each pairwise trial."""
    fields = list(results.experiment.swept_fields) or ["backend", "ranks", "collective"]
    rows = []
    for result, measurements in iterate_measurements(results, is_pairwise=False):
        labels = [format_value(result.trial.config.get(name)) for name in fields]
        rows.append(labels + _format_latency_and_bandwidth(measurements))
    notes = []
    for result, links in iterate_measurements(results, is_pairwise=True):
        notes.append(f"{format_config(result.trial.config, fields)}: {_format_link_summary(links)}")
    return Table("", [*fields, "median latency", "bus bandwidth"], rows, notes)


def _build_measurement_rows(results: Results, is_pairwise: bool) -> list[Config]:
    """Return each measurement, between the config and the provenance of its trial."""
    rows = []
    for result, measurements in iterate_measurements(results, is_pairwise=is_pairwise):
        labels: Config = {"trial": result.trial.id, "status": result.status}
        labels |= {name: result.trial.config.get(name) for name in results.experiment.fields}
        provenance = {column: result.record.get_column(column) for column in PROVENANCE_COLUMNS}
        rows += [labels | measurement | provenance for measurement in measurements]
    return rows


def _format_latency_and_bandwidth(measurements: list[Config]) -> list[str]:
    """Format the latency of the first message size, and the bandwidth of the last."""
    first, last = measurements[0], measurements[-1]
    latency = f"{first['median_us']:,.1f} µs at {format_byte_size(first['bytes'])}"
    bandwidth = f"{last['busbw_GBps']:.3g} GB/s at {format_byte_size(last['bytes'])}"
    return [latency, bandwidth]


def _format_link_summary(links: list[Config]) -> str:
    """Name the slow hosts and links, or the slowest link if none is flagged as slow."""
    slow_links = [link for link in links if link["slow"]]
    if not slow_links:
        slowest = min(links, key=lambda link: link["busbw_GBps"])
        return f"no link of {len(links):,} stands out. The slowest is {_format_link(slowest)}."
    slow_links.sort(key=lambda link: link["relative_bw"])
    hosts = "".join(f"node {host} is slow. " for host in find_slow_hosts(links))
    lines = [f"{hosts}{format_count(len(slow_links), 'slow link')} of {len(links):,}:"]
    for link in slow_links[:MAX_LINKS_LISTED]:
        lines.append(f"{_format_link(link)}, {link['relative_bw']:.0%} of the reference")
    return "\n  ".join(lines)


def _format_link(link: Config) -> str:
    source = f"{link['from_host']} (rank {link['from_rank']})"
    destination = f"{link['to_host']} (rank {link['to_rank']})"
    return f"{source} to {destination}: {link['busbw_GBps']:.3g} GB/s"
