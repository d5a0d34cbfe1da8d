"""Opens a model's files, and explains the ones that are not what their name says."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path, PureWindowsPath

import numpy as np

from jitserve_engines.errors import LoadError
from jitserve_engines.tensors.signature import Array, DType

_LFS_POINTER = b"version https://git-lfs"
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_WEB_PAGES = (b"<!doctype html", b"<html")

CHECKPOINT_ADVICE = (
    "Load it into its layer with set_state_dict, then call "
    "paddle.jit.save(layer, prefix, input_spec=[...]) and serve what that writes."
)


def damaged(path: Path, cause: object) -> LoadError:
    return LoadError(f"{path} is damaged or cut off: {cause}. Copy or save the model again.")


@contextmanager
def open_file(path: Path, may_be_empty: bool = False) -> Iterator[BufferedReader]:
    """Like `open_regular`, but it also refuses what only stands in for a model's file."""
    with open_regular(path) as file:
        _refuse_stand_in(path, file.read(64), may_be_empty)
        file.seek(0)
        yield file


@contextmanager
def open_regular(path: Path) -> Iterator[BufferedReader]:
    """Open for reading. Any failure to read, within the block too, becomes a LoadError."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # A pipe or a device may never answer, or end.
            raise LoadError(f"{path} is not a regular file. Put the model's file there.")
        with path.open("rb") as file:
            yield file
    except FileNotFoundError as error:
        state = "is a link to a file that is missing" if path.is_symlink() else "is missing"
        raise LoadError(f"{path} {state}. Copy all of the model's files.") from error
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}.") from error
    except MemoryError as error:
        raise LoadError(f"{path} does not fit in the memory that is free.") from error


def _refuse_stand_in(path: Path, head: bytes, may_be_empty: bool) -> None:
    if not head and not may_be_empty:
        raise LoadError(f"{path} is empty, as after a copy that was cut off. Copy it again.")
    if head.startswith(_LFS_POINTER):
        raise LoadError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it."
        )
    if head.lower().startswith(_WEB_PAGES) and path.suffix != ".data":
        raise LoadError(f"{path} is a web page, not a model's file. Download the raw file.")


def refuse_checkpoint(path: Path, head: bytes) -> None:
    if head.startswith(_PICKLES):
        raise LoadError(
            f"{path} is a training checkpoint (a pickle, as paddle.save writes), which is never "
            f"opened. {CHECKPOINT_ADVICE}"
        )


def read_bytes(path: Path, may_be_empty: bool = False) -> bytes:
    with open_file(path, may_be_empty) as file:
        return file.read()


def size_of(file: BufferedReader) -> int:
    return os.fstat(file.fileno()).st_size


def read_array(file: BufferedReader, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Copy a tensor into memory. A mapping would change when the user overwrites the file."""
    array = np.empty(shape, dtype)
    file.seek(offset)
    if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise damaged(Path(file.name), "it became shorter while it was being read")
    return array


def file_within(program: Path, name: str) -> Path:
    """Resolve a file name that a program holds, and refuse one that leaves the model's folder.

    Kubernetes volumes and Hugging Face snapshots consist of links. So a link is followed within
    the folder, and also to the folder in which the program's own link ends.
    """
    written = PureWindowsPath(name)  # Knows both kinds of separator and of root.
    path = program.parent / name
    if name and "\0" not in name and not written.anchor and ".." not in written.parts:
        target = Path(os.path.realpath(path))
        home = Path(os.path.realpath(program.parent))
        if target.is_relative_to(home) or target.parent == Path(os.path.realpath(program)).parent:
            return path
    raise LoadError(
        f"{program} keeps weights in {name!r}, which is outside the model's folder. "
        "Save the model with its weights beside it."
    )
