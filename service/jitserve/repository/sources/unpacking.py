"""Unpacks an archive that nobody has vouched for.

Only plain files are ever created: a link becomes a copy. So nothing can lead out of the folder.
"""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from jitserve.output.byte_counts import human_bytes
from jitserve.repository.scanning.omissions import CODE_FILE
from jitserve.repository.sources.download import CHUNK
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.versions import subfolders, versions_in

_MOST_MEMBERS = 10_000
_ANY_GROWTH_UP_TO = 1 << 30
_MOST_GROWTH = 100  # Real weights shrink by a tenth.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None
    """None for a folder."""


def unpack(archive: Path, folder: Path, largest: int) -> None:
    """Raises `LoadError` for a bad archive, and `OSError` for a bad disk. A part may be left."""
    limit = min(largest, max(_ANY_GROWTH_UP_TO, _MOST_GROWTH * archive.stat().st_size))
    folder.mkdir(parents=True)
    try:
        with archive.open("rb") as file:
            is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
        if is_zip:
            with zipfile.ZipFile(archive) as zipped:
                _write(_checked(_zip_members(zipped), limit), folder, limit)
        else:
            with _open_tar(archive) as tar:
                _write(_checked(_tar_members(tar), limit), folder, limit)
    except (*_DAMAGE, OSError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise LoadError(f"the archive is damaged or cut off: {error}.") from error
    _remove_wrappers(folder)


def _checked(members: Iterator[_Member], limit: int) -> list[_Member]:
    """All are checked before the first is written."""
    checked: list[_Member] = []
    size = 0
    for member in members:
        written = PureWindowsPath(member.name)  # Knows both kinds of separator and of root.
        if written.anchor or ".." in written.parts:
            raise _refused(member.name, "would lie outside its folder")
        checked.append(member)
        _check_size(size := size + member.size, limit)
        if len(checked) > _MOST_MEMBERS:
            raise LoadError(f"the archive has more than the limit of {_MOST_MEMBERS} members.")
    return checked


def _write(members: list[_Member], folder: Path, limit: int) -> None:
    size = 0
    for member in members:
        parts = PureWindowsPath(member.name).parts
        if member.open is None or "__MACOSX" in parts:
            continue
        if (content := member.open()) is None:
            raise _refused(member.name, "is a link to a folder")
        path = folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        with content, path.open("wb") as file:
            while chunk := content.read(CHUNK):
                _check_size(size := size + len(chunk), limit)  # The copies of links count, too.
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LoadError(
            f"the archive grows past its limit of {human_bytes(limit)}: --max-download, or above "
            f"{human_bytes(_ANY_GROWTH_UP_TO)}, {_MOST_GROWTH} times its own size."
        )


def _refused(name: str, why: str) -> LoadError:
    return LoadError(f"the archive's member {name[:200]!r} {why}. Pack plain files only.")


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise _refused(info.filename, "is a link or a special file")
        is_folder = info.filename.endswith(("/", "\\"))
        opener = None if is_folder else partial(archive.open, info)
        yield _Member(info.filename, info.file_size, opener)


class _TarInfo(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It would read a long name of any size into memory."""
        if self.size < 0 or (self.size > CHUNK and not self.isfile()):
            raise _refused(self.name, "has a header of a size that makes no sense")
        return super()._proc_member(tar)  # type: ignore[misc]


def _open_tar(archive: Path) -> tarfile.TarFile:
    try:
        return tarfile.open(archive, tarinfo=_TarInfo)
    except tarfile.ReadError as error:
        raise LoadError("it is no .tar, .tar.gz or .zip, or its start is damaged.") from error


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for info in tar:
        if info.isdev():
            raise _refused(info.name, "is a special file")
        opener = None if info.isdir() else partial(_tar_content, tar, info)
        yield _Member(info.name, info.size, opener)
    # tarfile takes a cut or a damaged header for the end, and stops before gzip's checksum.
    padding = tar.fileobj.read(16 * CHUNK) if tar.fileobj else b""
    if not padding or padding.strip(b"\0"):
        raise tarfile.ReadError("it does not end as a tar file does")


def _tar_content(tar: tarfile.TarFile, info: tarfile.TarInfo) -> IO[bytes] | None:
    try:
        return tar.extractfile(info)
    except (KeyError, RecursionError):
        raise _refused(info.name, "is a link to no file in the archive") from None


def _remove_wrappers(folder: Path) -> None:
    """A repository is usually packed together with its own folder."""
    while not _is_model(folder) and len(inner := subfolders(folder)) == 1:
        if _is_model(inner[0]) or not subfolders(inner[0]):
            return
        aside = inner[0].rename(folder.with_name(".unwrapped"))
        shutil.rmtree(folder)
        aside.rename(folder)


def _is_model(folder: Path) -> bool:
    return bool(versions_in(folder)) or any(
        (each / CODE_FILE).exists() for each in (folder, *folder.glob("[0-9]*"))
    )
