"""Writes log files in the format of Malet 0.2."""

from pathlib import Path

import yaml


def make_row(*cells, status="C", score="1", at="2025-03-04 10:00:30.500000"):
    return [*cells, at, "0 days 00:00:30.500000", "abc123", status, score]


def write_log(fields, rows, static=None, file="log.tsv"):
    index_columns, value_columns = (
        ["id", *fields],
        ["datetime", "duration", "commit_hash", "status", "score"],
    )
    table = [
        [" " * len(name) for name in index_columns] + value_columns,
        index_columns + [" " * len(name) for name in value_columns],
        *([str(row_index), *cells] for row_index, cells in enumerate(rows)),
    ]
    path = Path("old", file)
    path.parent.mkdir(parents=True, exist_ok=True)
    head = f"[Static Configs]\n{yaml.dump(static or {})}{'-' * 45}\n"
    path.write_text(head + "".join("\t".join(cells) + "\n" for cells in table))
    return path
