"""Where an export goes, what stands in its way, and how its files get there whole."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitserve_engines.errors import InputError
from jitserve_engines.formats import holds_layer
from jitserve_engines.formats.exported import is_marked
from jitserve_engines.formats.listing import ProgramFile, extends, list_folder
from jitserve_engines.formats.versions import is_version
from jitserve_engines.tools.onnx_writing import file_name


@dataclass(frozen=True)
class Destination:
    folder: Path
    prefix: str
    owns_folder: bool
    """Whether the folder is to load as this layer, and so may hold no other."""
    overwrite: bool

    @classmethod
    def parse(cls, out: str | os.PathLike[str], overwrite: bool) -> "Destination":
        """`out` is a model folder, or the `.onnx` file of `forward`."""
        path = Path(out).expanduser().absolute()
        if path.suffix == ".onnx" and not os.path.isdir(path):  # noqa: PTH112
            return cls(path.parent, path.stem, False, overwrite)
        return cls(path, "model", True, overwrite)

    @property
    def samples_name(self) -> str:
        return f"{self.prefix}.samples.npz"

    def check(self, functions: Collection[str]) -> list[Path]:
        """Returns the files that writing would replace. Raises `InputError` if it may not."""
        if not os.path.lexists(self.folder):
            return []
        if not os.path.isdir(self.folder):  # noqa: PTH112
            raise InputError(f"{self.folder} is not a folder. Name a folder, or an .onnx file.")
        listing = list_folder(self.folder)
        names = {file_name(self.prefix, function) for function in functions}
        old = [p.path for p in listing.programs if p.path.name in names or self._is_exported(p)]
        clashing = [p.path for p in listing.programs if p.path not in old and self._clashes(p)]
        if self.owns_folder:
            old += filter(None, [listing.first(self.samples_name)])
            clashing += [p for p in self.folder.iterdir() if is_version(p.name) and holds_layer(p)]
        if clashing:
            raise InputError(
                f"{clashing[0]} belongs to another model, and the two would not load apart. "
                "Write to a new folder, such as a new version's."
            )
        if old and not self.overwrite:
            raise _exists(old[0])
        weights = re.compile(rf"{re.escape(self.prefix)}\.[0-9a-f]{{12}}\.weights")
        return old + [path for name, path in listing.files.items() if old and weights.match(name)]

    def lacking(self, files: Mapping[Path, bytes]) -> dict[Path, bytes]:
        """Those that are not here already. Raises `InputError` if one may not replace another."""
        lacking = {}
        for name, content in files.items():
            with contextlib.suppress(OSError):
                if (self.folder / name).read_bytes() == content:
                    continue
            if os.path.lexists(self.folder / name) and not self.overwrite:
                raise _exists(self.folder / name)
            lacking[name] = content
        return lacking

    def write(
        self, functions: Collection[str], fill: Callable[[Path], Sequence[Path]]
    ) -> list[Path]:
        """Let `fill` write into a hidden folder, and then move its files here in their order."""
        old = self.check(functions)
        is_new = not self.folder.exists()
        staging = (self.folder.parent if is_new else self.folder) / f".{secrets.token_hex(8)}.tmp"
        try:
            staging.mkdir(parents=True)
            staged = fill(staging)
            for path in staged:
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            written = [self.folder / path.relative_to(staging) for path in staged]
            if is_new:
                staging.rename(self.folder)
                return written
            for source, target in zip(staged, written, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            for path in set(old) - set(written):
                path.unlink(missing_ok=True)
            return written
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}.") from error
        finally:
            with contextlib.suppress(OSError):
                shutil.rmtree(staging)

    def _is_exported(self, program: ProgramFile) -> bool:
        """Whether it is a function of an earlier export to this place."""
        prefix, _, function = program.stem.rpartition(".")
        if program.stem == self.prefix:
            prefix, function = self.prefix, "forward"
        return prefix == self.prefix and is_marked(program.path, function)

    def _clashes(self, program: ProgramFile) -> bool:
        is_related = extends(program.stem, self.prefix) or extends(self.prefix, program.stem)
        return self.owns_folder or (program.kind == "onnx" and is_related)


def write_files(files: Mapping[Path, bytes], folder: Path) -> list[Path]:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return [folder / path for path in files]


def _exists(path: Path) -> InputError:
    return InputError(
        f"{path} exists. Write to another place, or ask to replace it "
        "(--overwrite, or overwrite=True)."
    )
