"""Validates line-aligned translations, and encodes them with one SentencePiece vocabulary."""

import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from snakesweep.exceptions import DataError
from snakesweep.tasks.data import special_tokens
from snakesweep.tasks.data.array_store import ArrayStoreWriter
from snakesweep.tasks.data.discovery import SplitFiles
from snakesweep.tasks.data.text_files import read_line_blocks

SentencePair = tuple[str, str]

SEGMENT_PATTERN = re.compile(r"<seg\b[^>]*>(.*)</seg>")
BLOCK_PAIR_COUNT = 20_000
# Training on more pairs takes gigabytes of memory, and barely changes the vocabulary.
MAX_VOCABULARY_TRAINING_PAIRS = 1_000_000
MAX_HOLDOUT_PAIRS = 1000
MAX_EVALUATION_SENTENCE_TOKENS = 1000
WINDOW_PAIR_COUNT = 200
MAX_MISALIGNED_FRACTION = 0.05  # of the windows; crawled corpora contain some noise
MIN_LENGTH_CORRELATION = 0.3  # 0.7 or more for translations, about 0 for unrelated lines


def convert_files(files: SplitFiles, writer: ArrayStoreWriter) -> None:
    """Train a tokenizer and encode each split. Without a `val` split, hold out training pairs."""
    is_official = bool(writer.metadata["official"])
    pair_counts = {
        split: _validate_and_count_pairs(paths, is_official) for split, paths in files.items()
    }
    if pair_counts["train"] < 2:
        raise DataError(f"{files['train'][0]} has under two pairs. Only a line feed ends a line.")
    holdout_interval = 0 if "val" in files else max(10, pair_counts["train"] // MAX_HOLDOUT_PAIRS)

    def read_training_pairs(is_holdout: bool) -> Iterator[SentencePair]:
        usable = enumerate(filter(all, _read_pairs(files["train"])))
        for index, pair in usable:
            is_selected = holdout_interval > 0 and index % holdout_interval == 0
            if is_selected == is_holdout:
                yield pair

    sample_stride = pair_counts["train"] // MAX_VOCABULARY_TRAINING_PAIRS + 1
    sample = itertools.islice(read_training_pairs(is_holdout=False), 0, None, sample_stride)
    tokenizer = _train_tokenizer(sample, writer, files["train"][0])
    _encode_split(read_training_pairs(is_holdout=False), "train", tokenizer, writer)
    for split in dict.fromkeys(["val", *(split for split in files if split != "train")]):
        if split in files:
            pairs = list(filter(any, _read_pairs(files[split])))
        else:
            pairs = list(read_training_pairs(is_holdout=True))
        writer.metadata[f"{split}_references"] = [target for _, target in pairs]
        max_length = _encode_split(pairs, split, tokenizer, writer)
        if max_length > MAX_EVALUATION_SENTENCE_TOKENS:
            raise DataError(
                f"{files.get(split, files['train'])[0]} or its translation has a line of "
                f"{max_length:,} tokens. "
                f"The limit for evaluation is {MAX_EVALUATION_SENTENCE_TOKENS:,}."
            )


def _read_lines(path: Path) -> Iterator[str]:
    # Corpora hold stray carriage returns and U+0085, on one side only.
    lines = itertools.chain.from_iterable(read_line_blocks(path, newline="\n"))
    if path.suffix == ".sgm":
        lines = itertools.chain.from_iterable(map(SEGMENT_PATTERN.findall, lines))
    return map(str.strip, lines)


def _read_pairs(paths: list[Path]) -> Iterator[SentencePair]:
    """Yield sentence pairs from `paths`, which alternate between source and target files."""
    for source_path, target_path in zip(paths[::2], paths[1::2], strict=True):
        line_pairs = itertools.zip_longest(_read_lines(source_path), _read_lines(target_path))
        for index, (source, target) in enumerate(line_pairs):
            if source is not None and target is not None:
                yield source, target
            elif source or target:
                shorter_path, longer_path = (
                    (target_path, source_path) if source else (source_path, target_path)
                )
                raise DataError(
                    f"{shorter_path} is truncated or misaligned: {longer_path.name} continues "
                    f"at line {index + 1:,}. Only a line feed ends a line."
                )


def _validate_and_count_pairs(paths: list[Path], is_official: bool) -> int:
    """Return the number of pairs with no empty side. Check the alignment of unofficial data."""
    sizes = (map(len, pair) for pair in _read_pairs(paths))
    lengths = np.fromiter(itertools.chain.from_iterable(sizes), np.int32).reshape(-1, 2)
    if not (pair_count := int(lengths.all(axis=1).sum())):
        raise DataError(f"{paths[0]} and {paths[1].name} have no line that is non-empty in both.")
    starts = () if is_official else range(0, len(lengths), WINDOW_PAIR_COUNT)
    misaligned_starts = [
        start for start in starts if _is_misaligned(lengths[start:][:WINDOW_PAIR_COUNT])
    ]
    if len(misaligned_starts) > MAX_MISALIGNED_FRACTION * len(starts):
        raise DataError(
            f"{paths[0]} and {paths[1].name} are misaligned: from about line "
            f"{misaligned_starts[0] + 1:,}, their line lengths are uncorrelated. "
            "Check whether one file lost a line or was shuffled separately."
        )
    return pair_count


def _is_misaligned(lengths: NDArray[np.int32]) -> bool:
    """Return whether source and target lengths are uncorrelated, if they vary enough to tell.

    This detects misalignment between files that have equal line counts.
    """
    log_lengths = np.log(lengths[lengths.all(axis=1)])
    if len(log_lengths) < WINDOW_PAIR_COUNT / 2 or log_lengths.std(axis=0).min() < 0.2:
        return False
    return bool(np.asarray(np.corrcoef(log_lengths.T))[0, 1] < MIN_LENGTH_CORRELATION)


def _train_tokenizer(
    pairs: Iterable[SentencePair], writer: ArrayStoreWriter, path: Path
) -> SentencePieceProcessor:
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=itertools.chain.from_iterable(pairs),
            model_writer=model,
            model_type="bpe",
            vocab_size=writer.metadata["vocabulary"],
            hard_vocab_limit=False,  # a small corpus leaves some of it unused
            byte_fallback=True,  # so that no character is unknown
            pad_id=special_tokens.PAD_ID,
            unk_id=special_tokens.UNK_ID,
            bos_id=special_tokens.BOS_ID,
            eos_id=special_tokens.EOS_ID,
            num_threads=min(os.cpu_count() or 1, 8),
            minloglevel=2,
        )
    except RuntimeError as error:
        raise DataError(f"cannot learn a vocabulary from {path}: {error}") from None
    (writer.directory / special_tokens.VOCABULARY_FILE).write_bytes(model.getvalue())
    return SentencePieceProcessor(model_proto=model.getvalue())


def _encode_split(
    pairs: Iterable[SentencePair],
    split: str,
    tokenizer: SentencePieceProcessor,
    writer: ArrayStoreWriter,
) -> int:
    """Write the tokens of `pairs` as `split`, and return the maximum sentence length."""
    remaining, max_length = iter(pairs), 0
    while block := list(itertools.islice(remaining, BLOCK_PAIR_COUNT)):
        for side, texts in zip(("source", "target"), zip(*block, strict=True), strict=True):
            encoded = tokenizer.encode(list(texts), add_eos=True)
            lengths = np.fromiter(map(len, encoded), np.int32)
            tokens = np.fromiter(itertools.chain.from_iterable(encoded), np.uint16)
            writer.append_rows(f"{split}_{side}", pieces=tokens, lengths=lengths)
            max_length = max(max_length, int(lengths.max()))
    return max_length
