"""Reads the console output of a run."""

import re

JOB_BLOCK_PATTERN = re.compile(r"Job \d+|Finished jobid|steps \(|Job stats|Select jobs|Touching")


def emulate_screen(output):
    """Apply the control sequences that the display uses, and return the text that remains."""
    lines, row, column = [""], 0, 0
    for token in re.findall(r"\x1b\[[\d;]*[A-Za-z]|.", output, re.DOTALL):
        if token == "\r":
            column = 0
        elif token == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif token == "\x1b[J":
            lines[row:] = [lines[row][:column]]
        elif len(token) > 1:
            row -= int(token[2:-1]) if token.endswith("A") else 0
        else:
            lines[row] = lines[row][:column].ljust(column) + token + lines[row][column + 1 :]
            column += 1
    return "\n".join(lines)


def write_experiments(project, *names):
    entries = [f"  {name}: {{task: train.py:train}}" for name in names]
    project.write_file("config/grid.yaml", "\n".join(["experiments:", *entries]))


def list_previews(output):
    return re.findall(r"^(\S+): 1 trial", output, re.MULTILINE)
