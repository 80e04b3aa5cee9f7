"""The URLs and checksums of the official datasets, and the files of each split."""

from typing import NamedTuple

LIBSVM_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary"
IMAGENET_URL = "https://image-net.org"


class Download(NamedTuple):
    """A file to download. `checksum` has the form ALGORITHM:HEX_DIGEST."""

    url: str
    checksum: str
    requires_login: bool = False

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class OfficialDataset(NamedTuple):
    """A published dataset that a config can refer to by name."""

    format: str
    downloads: list[Download]
    files: dict[str, list[str]]  # by split: names of downloads, or of their archive members
    digests: tuple[str, ...] = ()  # SHA-256 of `files`, if known, to recognize a user's copy


def _define_wmt_dataset(news_commentary: Download, version: int) -> OfficialDataset:
    """Define a WMT dataset. Its test sets are the archives whose checksums sacreBLEU publishes."""
    downloads = [
        Download(
            "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
            "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
        ),
        Download(
            "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
            "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
        ),
        news_commentary,
        Download("https://statmt.org/wmt13/test.tgz", "md5:48eca5d02f637af44e85186847141f67"),
        Download("https://statmt.org/wmt14/test-full.tgz", "md5:a8cd784e006feb32ac6f3d9ec7eb389a"),
    ]
    corpora = "europarl-v7", "commoncrawl", f"news-commentary-v{version}"
    files = {
        "train": [f"{corpus}.de-en.{language}" for corpus in corpora for language in ("en", "de")],
        "val": ["newstest2013-src.en.sgm", "newstest2013-src.de.sgm"],
        "test": ["newstest2014-deen-ref.en.sgm", "newstest2014-deen-src.de.sgm"],
    }
    return OfficialDataset("pairs", downloads, files)


_EPSILON_SHA256 = {
    "epsilon_normalized.bz2": "aff916d4f97f18d286558ca088d2a9f7e1fcee9376539a5aa6ef5b7ef9dfa978",
    "epsilon_normalized.t.bz2": "cb299295ad11e200696eaa3050f5d8cf700eaa9c65e6aa859bda959f8669458b",
}
_IMAGENET_MD5 = {
    "ILSVRC2012_img_train.tar": "1d675b47d978889d74fa0da5fadfb00e",
    "ILSVRC2012_img_val.tar": "29b22e2961454d5413ddabcf34fc5622",
    "ILSVRC2012_devkit_t12.tar.gz": "fa75699e90414af021442c21a62c3abf",
}

OFFICIAL_DATASETS = {
    "cifar10": OfficialDataset(
        "cifar",
        [
            Download(
                "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
                "md5:c32a1d4ab5d03f1284b67883e8d87530",
            )
        ],
        {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]},
    ),
    "imagenet": OfficialDataset(
        "images",
        [
            Download(f"{IMAGENET_URL}/{name}", f"md5:{md5}", True)
            for name, md5 in _IMAGENET_MD5.items()
        ],
        {"train": list(_IMAGENET_MD5)[:1], "val": list(_IMAGENET_MD5)[1:]},
    ),
    "epsilon": OfficialDataset(
        "libsvm",
        [
            Download(f"{LIBSVM_URL}/{name}", f"sha256:{digest}")
            for name, digest in _EPSILON_SHA256.items()
        ],
        {"train": list(_EPSILON_SHA256)[:1], "test": list(_EPSILON_SHA256)[1:]},
        tuple(_EPSILON_SHA256.values()),
    ),
    "wikitext2": OfficialDataset(
        "words",
        [
            Download(  # the first author's mirror, since the URL in the paper is offline
                "https://wikitext.smerity.com/wikitext-2-v1.zip",
                "md5:542ccefacc6c27f945fb54453812b3cd",
            )
        ],
        {
            "train": ["wiki.train.tokens"],
            "val": ["wiki.valid.tokens"],
            "test": ["wiki.test.tokens"],
        },
        (
            "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f",
            "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
            "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
        ),
    ),
    "wmt16": _define_wmt_dataset(
        Download(
            "https://data.statmt.org/wmt16/translation-task/training-parallel-nc-v11.tgz",
            "sha256:cfe8ab047e05043476e498ee765c98e939c7b7d6d294e856344c84476b619d6a",
        ),
        version=11,
    ),
    "wmt17": _define_wmt_dataset(
        Download(
            "https://data.statmt.org/wmt17/translation-task/training-parallel-nc-v12.tgz",
            "sha256:2b45f30ef1d550d302fd17dd3a5cbe19134ccc4c2cf50c2dae534aee600101a2",
        ),
        version=12,
    ),
}
