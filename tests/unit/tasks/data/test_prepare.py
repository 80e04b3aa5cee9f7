"""Conversion of users' data files, and the errors for invalid ones."""

import bz2
import gzip
import os
import shutil
import tracemalloc
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

from helpers.builtin_tasks import (
    prepare_array_store,
    write_toy_images,
    write_toy_text,
    write_toy_translations,
)
from snakesweep.exceptions import DataError
from snakesweep.tasks.data import libsvm, text_files
from snakesweep.tasks.data.bundled import DATASET_WRITERS
from snakesweep.tasks.data.discovery import BUNDLED_DATASETS, FILE_FINDERS, locate_dataset
from snakesweep.tasks.data.prepare import CONVERTER_MODULES, ensure_dataset_prepared

pytestmark = pytest.mark.usefixtures("project")

FILE_ENCODINGS = [
    ("", str.encode),
    ("", lambda text: text.replace("\n", " \r\n").encode("utf-8-sig")),
    ("", lambda text: text.removesuffix("\n").encode()),
    (".bz2", lambda text: bz2.compress(text.encode())),
    (".gz", lambda text: gzip.compress(text.encode())),
]


def read_arrays(data):
    return {name: data[name].tolist() for name in data.metadata["arrays"]}


def decode_sentences(data, name):
    tokenizer = SentencePieceProcessor(str(data.directory / "vocabulary.model"))
    tokens = np.split(data[f"{name}_pieces"], data[f"{name}_lengths"].cumsum()[:-1])
    return tokenizer.decode([each.tolist() for each in tokens])


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [*FILE_ENCODINGS, ("", lambda text: ("# rows\n\n" + text.replace(" ", "\t") + "\n").encode())],
)
def test_libsvm_any_encoding_yields_same_arrays(monkeypatch, suffix, encode):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTER_COUNT", 5)
    Path(f"train{suffix}").write_bytes(encode("+1 1:0.5 2:1\n-1 3:2\n-1\n"))
    Path("test").write_text("1 2:1\n-1 1:1 4:9\n")
    assert read_arrays(prepare_array_store("libsvm", f"train{suffix}", "test")) == {
        "train_inputs": [[0.5, 1, 0], [0, 0, 2], [0, 0, 0]],
        "train_labels": [1, 0, 0],
        "test_inputs": [[0, 1, 0], [1, 0, 0]],
        "test_labels": [1, 0],
    }


def test_libsvm_low_density_is_stored_sparse(monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTER_COUNT", 5)
    Path("train").write_text("1 0:1 50000000:2\n0\n0 7:3\n")
    data = prepare_array_store("libsvm", "train")
    assert data.metadata["features"] == 50_000_001
    assert read_arrays(data) == {
        "train_starts": [0, 2, 2, 3],
        "train_labels": [1, 0, 0],
        "train_columns": [0, 50_000_000, 7],
        "train_values": [1, 2, 3],
    }


def test_libsvm_more_rows_keeps_memory_bounded(monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTER_COUNT", 10_000)
    row, peaks = " ".join(f"{index}:0.5" for index in range(1, 100)), []
    for count in (1, 100, 1000):  # the first loads libraries
        Path("train").write_text(f"1 {row}\n0 {row}\n" * count)
        dataset = locate_dataset("libsvm", "train", None)
        monkeypatch.setattr(
            "snakesweep.tasks.data.prepare.identify_dataset", lambda *_, d=dataset: d
        )
        tracemalloc.start()
        ensure_dataset_prepared(dataset, "resources")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data", b"1 1:1\n0 1:1\n1 1:0,5\n0 1:1\n", "data:3: expected"),
        ("data", b"1 1:1\n0 1:1 2:", "data:2: expected"),
        ("data", b"1 1:1\n0 1:nan\n", "data:2: .*NaN"),
        ("data", b"1 1:1\n2 1:1\n3 1:1\n", r"over two distinct labels \(1, 2, 3\)"),
        ("data", b"1 1:1\n1 1:2\n", "only one label"),
        ("data", b"1 1:1 2:1\n0 1:1 3:1\n" * 20 + b"1 1:0.", "data is truncated in its last line"),
        ("data", b"\n", "no examples"),
        ("data", b"1 1:1\n0 2000000000:1\n", f"The limit is {libsvm.MAX_FEATURES:,}"),
        ("data.bz2", bz2.compress(b"1 1:1\n0 1:1\n")[:-9], "data.bz2 is truncated"),
    ],
)
def test_libsvm_invalid_file_raises_data_error(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        prepare_array_store("libsvm", name)
    assert os.listdir("resources/prepared") == []


def test_cifar_truncated_file_raises_data_error():
    for name in [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]:
        Path(name).write_bytes(bytes(4000 if "3" in name else 3073))
    with pytest.raises(DataError, match=r"data_batch_3\.bin is truncated"):
        prepare_array_store("cifar", ".")


@pytest.mark.parametrize(("suffix", "encode"), FILE_ENCODINGS)
def test_text_corpus_any_encoding_assigns_ids_by_first_occurrence(suffix, encode):
    Path(f"ptb.train.txt{suffix}").write_bytes(encode(" b a \n\n a\n"))
    Path("wiki.valid.tokens").write_text("c a\n")
    assert read_arrays(prepare_array_store("words", ".")) == {
        "train_words": [0, 1, 2, 2, 1, 2],
        "val_words": [3, 1, 2],
    }


def test_text_corpus_truncated_wikitext_raises_data_error():
    Path("wiki.train.tokens").write_text(" a b \n a"), Path("wiki.valid.tokens").write_text(" a \n")
    with pytest.raises(DataError, match=r"wiki\.train\.tokens is truncated"):
        prepare_array_store("words", ".")


@pytest.mark.parametrize(
    ("suffix", "encode"), [*FILE_ENCODINGS, ("", lambda t: f"{t}\n\n".encode())]
)
def test_parallel_corpus_empty_lines_and_separators_keep_alignment(suffix, encode):
    Path("train.en").write_text("one\n\nthree\nfour\nfive\n")
    Path(f"train.de{suffix}").write_bytes(encode("eins\nzwei\n\nvi\rer\nfü\u2028nf\n"))
    Path("val.en").write_text("six\n"), Path("val.de").write_text("„sechs“ 六\n")
    data = prepare_array_store("pairs", ".")
    assert decode_sentences(data, "train_source") == ["one", "four", "five"]
    assert decode_sentences(data, "train_target") == ["eins", "vi er", "fü nf"]
    assert decode_sentences(data, "val_target") == data.metadata["val_references"] == ["„sechs“ 六"]


def test_parallel_corpus_without_val_split_holds_out_training_pairs():
    directory = write_toy_translations(train=50, val=0, test=3)
    english = (directory / "train.en").read_text().splitlines()
    for side in ("en", "de"):
        (directory / f"test.{side}").rename(f"mine.{side}")
    data = prepare_array_store("pairs", directory, "mine.de")
    assert decode_sentences(data, "val_source") == english[::10]
    assert decode_sentences(data, "train_source") == [x for n, x in enumerate(english) if n % 10]
    assert len(data.metadata["test_references"]) == 3


@pytest.mark.parametrize(
    ("corrupt_lines", "message"),
    [
        (lambda lines: lines[:290], r"toy/train.de is truncated .* at line 291"),
        (lambda lines: [*lines, "Haus"], r"toy/train.en is truncated .* at line 301"),
        (lambda lines: [*lines[:200], *lines[201:], "Haus"], "misaligned: from about line 201"),
    ],
)
def test_parallel_corpus_misaligned_files_raise_data_error(corrupt_lines, message):
    german = write_toy_translations(train=300) / "train.de"
    german.write_text("\n".join(corrupt_lines(german.read_text().splitlines())))
    with pytest.raises(DataError, match=message):
        prepare_array_store("pairs", "toy")


def test_images_hidden_files_are_ignored_and_classes_must_match(project):
    directory = write_toy_images(each=1)
    before = locate_dataset("images", str(directory), None).key
    for ignored_name in (".DS_Store", "a/._0.JPEG", "a/Thumbs.db", ".ipynb_checkpoints/0.JPEG"):
        project.write_file(f"{directory}/train/{ignored_name}", "")
    assert locate_dataset("images", str(directory), None).key == before
    data = prepare_array_store("images", directory)
    assert data["train_files"].tolist() == [b"train/a/0.JPEG", b"train/b/0.JPEG"]
    shutil.rmtree(directory / "val/a")
    with pytest.raises(DataError, match=f"{directory}/val has no image of the class 'a'"):
        prepare_array_store("images", directory)
    shutil.copytree(directory / "train/a", directory / "val/c")
    with pytest.raises(
        DataError, match=f"{directory}/val has the class 'c', which {directory}/train lacks"
    ):
        prepare_array_store("images", directory)


@pytest.mark.parametrize(
    ("format", "write_dataset", "file"),
    [
        ("images", write_toy_images, "val/b/2.JPEG"),
        ("words", lambda: write_toy_text(lines=3), "valid.txt"),
        ("pairs", lambda: write_toy_translations(train=9), "val.de"),
    ],
)
def test_dataset_key_depends_on_content_not_path_or_mtime(format, write_dataset, file):
    directory = write_dataset()
    planned = locate_dataset(format, str(directory), None)
    shutil.copytree(directory, "copy", copy_function=shutil.copy)
    assert locate_dataset(format, "copy", None).key == planned.key
    stat = (directory / file).stat()
    content = (directory / file).read_bytes()
    (directory / file).write_bytes(content.replace(b"a", b"b"))
    os.utime(directory / file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert locate_dataset(format, str(directory), None).key != planned.key
    if format != "pairs":  # which needs the planner's vocabulary
        with pytest.raises(DataError, match="changed after the sweep was planned"):
            ensure_dataset_prepared(planned, "resources")


def test_array_store_truncated_array_raises_data_error():
    os.truncate(prepare_array_store("words", write_toy_text(lines=3)).directory / "train_words", 8)
    with pytest.raises(DataError, match="train_words is damaged"):
        prepare_array_store("words", "text")


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("resnet50", ["train/a/0.jpg"], "needs train/ and val/"),
        ("awd_lstm", ["train.txt"], "has no val text"),
        ("awd_lstm", ["train.txt", "old.train.txt"], "could both be the train text"),
        ("gnmt", ["train.en"], "train.en lacks its other language"),
        ("gnmt", ["corpus.en", "corpus.de"], "not a directory with train.en and train.de"),
    ],
)
def test_planning_invalid_layout_reports_grid_line(project, task, files, message):
    for name in files:
        project.write_file(f"d/{name}", "x")
    project.write_experiment("fixed: {data: d}", task=f"task: {task}")
    assert "grid.yaml:4" in project.get_planning_error()
    assert message in project.get_planning_error()


def test_converter_tables_cover_every_format_and_bundled_dataset():
    assert CONVERTER_MODULES.keys() == FILE_FINDERS.keys()
    for module in CONVERTER_MODULES.values():
        assert callable(import_module(f"snakesweep.tasks.data.{module}").convert_files)
    assert DATASET_WRITERS.keys() == BUNDLED_DATASETS.keys()
