"""Downloads an official dataset, and extracts the required files from its archives."""

import shutil
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from ssl import SSLError
from typing import IO
from urllib.error import HTTPError, URLError

from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from snakesweep.exceptions import DataError
from snakesweep.tasks.data.content_digests import compute_checksum
from snakesweep.tasks.data.discovery import SplitFiles
from snakesweep.tasks.data.official import Download, OfficialDataset

DOWNLOAD_TIMEOUT_S = 60
CHUNK_BYTES = 2**16
# Not every OSError, since a full disk has a message of its own.
NETWORK_ERRORS = URLError, HTTPException, ConnectionError, TimeoutError, SSLError


def download_and_extract(
    official: OfficialDataset, download_directory: Path, scratch_directory: Path
) -> SplitFiles:
    """Return the files of each split. Archive members are extracted to `scratch_directory`."""
    download_directory.mkdir(parents=True, exist_ok=True)
    paths = {
        download.name: download_file(download, download_directory)
        for download in official.downloads
    }
    required_names = {name for names in official.files.values() for name in names}
    for archive in [path for name, path in paths.items() if name not in required_names]:
        for name, content in _iterate_archive_members(archive):
            # Only known base names are used as destinations, which prevents path traversal.
            if name in required_names and name not in paths:
                paths[name] = scratch_directory / name
                with open(paths[name], "wb") as file:
                    shutil.copyfileobj(content, file)
    if missing := required_names - paths.keys():
        raise DataError(f"the archives in {download_directory} have no {min(missing)}.")
    return {split: [paths[name] for name in names] for split, names in official.files.items()}


def download_file(download: Download, directory: Path) -> Path:
    """Return the verified file in `directory`. A download is retried while it makes progress."""
    path, partial_path = directory / download.name, directory / f"{download.name}.part"
    algorithm, _, expected = download.checksum.partition(":")
    if path.exists():
        if compute_checksum(path, algorithm) != expected:
            raise DataError(f"{path} is truncated or altered: its checksum is wrong. Replace it.")
        return path
    advice = f"Put {download.name} in {directory}, or set `data` to a copy of your own."
    if download.requires_login:
        raise DataError(f"{download.url.rpartition('/')[0]} needs a login. {advice}")
    partial_path.touch()
    while True:
        offset = partial_path.stat().st_size
        try:
            _resume_download(download, partial_path, offset)
            break
        except NETWORK_ERRORS as error:
            if partial_path.stat().st_size <= offset:
                raise DataError(f"cannot download {download.url} ({error}). {advice}") from None
    if compute_checksum(partial_path, algorithm) != expected:
        partial_path.unlink()
        raise DataError(f"cannot download {download.url} (its checksum is wrong). {advice}")
    return partial_path.rename(path)


def _resume_download(download: Download, partial_path: Path, offset: int) -> None:
    """Download from byte `offset` on, or from the start if the server ignores range requests."""
    headers = {"User-Agent": "snakesweep"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        request = urllib.request.Request(download.url, headers=headers)
        response = urllib.request.urlopen(request, timeout=DOWNLOAD_TIMEOUT_S)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the file is already complete
            return
        raise
    offset = offset if response.status == HTTPStatus.PARTIAL_CONTENT else 0
    columns = *Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()
    with (
        response,
        open(partial_path, "ab" if offset else "wb") as file,
        Progress(*columns) as progress,
    ):
        total = response.length and offset + response.length
        task_id = progress.add_task(download.name, total=total, completed=offset)
        while chunk := response.read(CHUNK_BYTES):
            progress.advance(task_id, file.write(chunk))
        if response.length:
            raise ConnectionError("the connection closed early")


def _iterate_archive_members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the base name and content of each regular file in `archive`."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as files:
            yield from ((PurePosixPath(name).name, files.open(name)) for name in files.namelist())
        return
    with tarfile.open(archive, "r|*") as entries:
        for entry in entries:
            if entry.isfile() and (content := entries.extractfile(entry)):
                yield PurePosixPath(entry.name).name, content
