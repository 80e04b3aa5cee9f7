"""Downloads of miniature official datasets, in their real layouts, from a local HTTP server."""

import bz2
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from helpers.builtin_tasks import prepare_array_store
from snakesweep.exceptions import DataError
from snakesweep.tasks.data.download import download_file
from snakesweep.tasks.data.official import OFFICIAL_DATASETS, Download
from snakesweep.tasks.vision.image_loader import ImageBatchDataset

CONTENT = bytes(range(256)) * 1000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.files[self.path[1:]]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.supports_ranges else 0
        server.request_offsets.append(start)
        self.send_response(416 if start >= len(content) else 206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        self.wfile.write(
            content[start:][: server.response_limits.pop(0) if server.response_limits else None]
        )

    def log_message(self, *_):
        pass


class Server(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.request_offsets, self.response_limits, self.supports_ranges = (
            {},
            [],
            [],
            True,
        )

    def serve_file(self, name, content):
        self.files[name] = content
        url = f"http://127.0.0.1:{self.server_port}/{name}"
        return Download(url, f"sha256:{hashlib.sha256(content).hexdigest()}")


@pytest.fixture
def server(project, monkeypatch):
    def prepare_mock_dataset(name, contents):
        names = [download.name for download in OFFICIAL_DATASETS[name].downloads]
        downloads = [server.serve_file(*file) for file in zip(names, contents, strict=True)]
        monkeypatch.setitem(
            OFFICIAL_DATASETS, name, OFFICIAL_DATASETS[name]._replace(downloads=downloads)
        )
        return prepare_array_store(OFFICIAL_DATASETS[name].format, name)

    with Server() as server:
        server.prepare_mock_dataset = prepare_mock_dataset
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def create_tar(files, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, Path):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def test_download_interrupted_resumes_within_and_across_calls(server, capsys):
    download, server.response_limits = server.serve_file("big", CONTENT), [70_000, 30_000, 0]
    with pytest.raises(DataError, match=r"cannot download http.*closed early.*Put big in"):
        download_file(download, Path())
    assert download_file(download, Path()).read_bytes() == CONTENT
    assert download_file(download, Path()) == Path("big")
    assert server.request_offsets == [0, 70_000, 100_000, 100_000]
    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize(("supports_ranges", "partial_size"), [(False, 1000), (True, len(CONTENT))])
def test_download_range_not_served_still_completes(server, supports_ranges, partial_size):
    server.supports_ranges = supports_ranges
    Path("big.part").write_bytes(CONTENT[:partial_size])
    assert download_file(server.serve_file("big", CONTENT), Path()).read_bytes() == CONTENT


def test_download_checksum_mismatch_deletes_partial_but_keeps_user_file(server):
    download = server.serve_file("big", CONTENT)
    server.files["big"] = CONTENT[::-1]
    with pytest.raises(DataError, match="its checksum is wrong"):
        download_file(download, Path())
    assert not list(Path().glob("big*"))
    Path("big").write_bytes(CONTENT[:9])
    with pytest.raises(DataError, match="big is truncated or altered"):
        download_file(download, Path())
    assert Path("big").read_bytes() == CONTENT[:9]


def test_cifar10_path_traversal_entries_stay_in_data_directory(server, project):
    record = bytes([3]) + bytes([255]) * 1024 + bytes(2048)
    entries = {"link/test_batch.bin": project.root / "train.py", "../../../../stray": b"x"}
    entries |= {f"../../../../data_batch_{n}.bin": record for n in range(1, 6)}
    entries["cifar-10-batches-bin/test_batch.bin"] = record
    before = set(project.root.iterdir())
    data = server.prepare_mock_dataset("cifar10", [create_tar(entries)])
    assert data["train_labels"].tolist() == [3] * 5
    assert data["test_inputs"][0, 5, 9].tolist() == [255, 0, 0]
    assert data.metadata["official"] == "cifar10"
    assert {path.name for path in set(project.root.iterdir()) - before} == {"resources"}
    assert (
        len([*project.root.glob("resources/*/*")]) == 2
    )  # the archive, and the prepared directory
    prepare_array_store("cifar", "cifar10")
    assert len(server.request_offsets) == 1


def test_epsilon_download_yields_both_splits(server):
    data = server.prepare_mock_dataset(
        "epsilon", map(bz2.compress, [b"1 1:2\n-1 1:3\n", b"-1 1:4\n"])
    )
    assert (data["train_inputs"].tolist(), data["test_inputs"].tolist()) == ([[2], [3]], [[4]])


def test_wikitext2_download_yields_vocabulary(server):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.mkdir("wikitext-2")
        for split in ("test", "valid", "train"):
            archive.writestr(f"wikitext-2/wiki.{split}.tokens", f" {split} \n")
    data = server.prepare_mock_dataset("wikitext2", [buffer.getvalue()])
    assert (data.directory / "words.txt").read_text().split() == ["train", "<eos>", "valid", "test"]


@pytest.mark.parametrize(("name", "version"), [("wmt16", 11), ("wmt17", 12)])
def test_wmt_download_joins_corpora_and_parses_sgml(server, name, version):
    def create_corpus(stem):
        return create_tar(
            {f"{stem}.{pair}": b"a\nb\n" for pair in ("de-en.de", "de-en.en", "fr-en.en")}
        )

    def create_sgml(directory, english, german):
        page = '<srcset>\n<doc docid="1">\n<p>\n<seg id="1">{} & <b></seg>\n</p>\n</doc>\n</srcset>'
        texts = {english: page.format("yes"), german: page.format("ja")}
        return create_tar(
            {f"{directory}/{name}.sgm": text.encode() for name, text in texts.items()}
        )

    archives = [
        *map(
            create_corpus, ["training/europarl-v7", "commoncrawl", f"t/news-commentary-v{version}"]
        ),
        create_sgml("test", "newstest2013-src.en", "newstest2013-src.de"),
        create_sgml("test-full", "newstest2014-deen-ref.en", "newstest2014-deen-src.de"),
    ]
    data = server.prepare_mock_dataset(name, archives)
    assert len(data["train_source_lengths"]) == 6
    assert data.metadata["val_references"] == data.metadata["test_references"] == ["ja & <b>"]


def test_imagenet_archives_are_read_without_extraction(server):
    with pytest.raises(DataError, match=r"needs a login\. Put ILSVRC2012_img_train\.tar in"):
        prepare_array_store("images", "imagenet")

    def create_jpeg(gray_level):
        Image.new("L", (9, 9), gray_level).save(encoded := io.BytesIO(), "JPEG")
        return encoded.getvalue()

    synsets = np.array([(1, "n9"), (2, "n1")], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(meta := io.BytesIO(), {"synsets": synsets})
    classes = {
        "n9.tar": {"n9_1.JPEG": create_jpeg(90)},
        "n1.tar": {"x": create_jpeg(10), "y": create_jpeg(20)},
    }
    devkit = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": b"1\n2\n"}
    archives = [
        create_tar({name: create_tar(images, "w") for name, images in classes.items()}, "w"),
        create_tar({"val_2.JPEG": create_jpeg(30), "val_1.JPEG": create_jpeg(80)}, "w"),
        create_tar(
            {f"ILSVRC2012_devkit_t12/data/{name}": content for name, content in devkit.items()}
        ),
    ]
    downloads = Path("resources/downloads")
    for data in (
        server.prepare_mock_dataset("imagenet", archives),
        prepare_array_store("images", downloads),
    ):
        for split, expected in {"train": {10: 0, 20: 0, 90: 1}, "val": {30: 0, 80: 1}}.items():
            images, labels = ImageBatchDataset(downloads, data, split, 4, None)[
                np.arange(len(expected))
            ]
            assert dict(zip(images[:, 0, 0, 0].tolist(), labels.tolist(), strict=True)) == expected
    (downloads / "ILSVRC2012_img_train.tar").write_bytes(archives[0][:12_000])
    with pytest.raises(DataError, match=r"ILSVRC2012_img_train\.tar is truncated"):
        prepare_array_store("images", downloads)
