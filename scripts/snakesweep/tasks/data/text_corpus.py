"""Converts tokenized text to token ids, which are assigned in order of first occurrence."""

import itertools
from collections import defaultdict

import numpy as np

from snakesweep.exceptions import DataError
from snakesweep.tasks.data.array_store import ArrayStoreWriter
from snakesweep.tasks.data.discovery import SplitFiles
from snakesweep.tasks.data.text_files import read_line_blocks

END_OF_LINE_TOKEN = "<eos>"
MAX_VOCABULARY_SIZE = 1_000_000  # each is a row of the model's softmax


def convert_files(files: SplitFiles, writer: ArrayStoreWriter) -> None:
    token_ids: dict[str, int] = defaultdict(itertools.count().__next__)
    for split, [path] in files.items():
        has_tokens = False
        for lines in read_line_blocks(path):
            block_ids = [
                token_ids[token] for line in lines for token in (*line.split(), END_OF_LINE_TOKEN)
            ]
            if len(token_ids) > MAX_VOCABULARY_SIZE:
                raise DataError(
                    f"{path} has too many distinct tokens. The limit is {MAX_VOCABULARY_SIZE:,}."
                )
            if path.suffix == ".tokens" and not lines[-1].endswith("\n"):
                raise DataError(f"{path} is truncated: WikiText's files end with a newline.")
            writer.append_rows(split, words=np.array(block_ids, np.int32))
            has_tokens |= len(block_ids) > len(lines)
        if not has_tokens:
            raise DataError(f"{path} has no tokens.")
    writer.metadata["words"] = len(token_ids)
    (writer.directory / "words.txt").write_text("\n".join(token_ids) + "\n", encoding="utf-8")
