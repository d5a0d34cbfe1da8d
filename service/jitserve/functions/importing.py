"""Imports one version's `functions.py` apart from all other code.

Its folder becomes a package with a name of its own, so siblings come by relative import and hide
no installed module. No bytecode is read or written: it is trusted by size and second. Source that
is handed in goes before the files, so that all processes run the same code.
"""

import contextlib
import importlib
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from jitserve_engines.errors import LoadError


def read_sources(files: Iterable[str]) -> dict[Path, bytes]:
    """The Python files among them, by absolute path."""
    sources = {}
    for file in map(Path, files):
        with contextlib.suppress(OSError):  # An import of it will say so.
            if file.suffix == ".py" and file.is_file():
                sources[file.absolute()] = file.read_bytes()
    return sources


def import_file(package: str, file: Path, sources: dict[Path, bytes]) -> ModuleType:
    """Raises `LoadError`. A module that has to be read from its file is added to `sources`."""
    sys.meta_path.insert(0, _Finder(package, sources))
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(file.parent)]
    sys.modules[package] = module_from_spec(spec)
    try:
        return importlib.import_module(f"{package}.{file.stem}")
    except BaseException as error:
        raise LoadError(_describe(error, package, file)) from error


def _describe(error: BaseException, package: str, file: Path) -> str:
    folder = file.parent
    places = [(at.filename, at.lineno) for at in traceback.extract_tb(error.__traceback__)]
    text = str(error).replace(package, "")
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        text = error.msg
    own = [(Path(path), line) for path, line in places if Path(path).is_relative_to(folder)]
    where = f" at {own[-1][0].relative_to(folder)} line {own[-1][1]}" if own else ""
    message = f"{file.name} cannot be imported: {type(error).__name__}{where}: {text}."
    if isinstance(error, ModuleNotFoundError) and (name := error.name):
        if (folder / f"{name}.py").exists() or (folder / name).is_dir():
            return f"{message} Import a file beside it with `from . import {name}`."
        if not name.startswith(package):
            return f"{message} Install it in the server's environment."
    return message


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, sources: dict[Path, bytes]) -> None:
        super().__init__(name, path)
        self._sources = sources

    def get_code(self, fullname: str) -> CodeType:
        key = Path(self.path).absolute()
        if key not in self._sources:
            self._sources[key] = self.get_data(self.path)
        return compile(self._sources[key], self.path, "exec", dont_inherit=True)


class _Finder:
    def __init__(self, package: str, sources: dict[Path, bytes]) -> None:
        self._package = package
        self._sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != self._package or path is None:
            return None
        spec = PathFinder.find_spec(name, path)
        for folder in path:  # Their listings would go stale.
            sys.path_importer_cache.pop(folder, None)
        if spec is not None and isinstance(spec.loader, ExtensionFileLoader):
            return spec
        stems = [Path(folder, name.rpartition(".")[2]).absolute() for folder in path]
        spec = _module_in(self._sources, name, stems) or spec
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._sources)
        return spec or _namespace_in(self._sources, name, stems)


def _module_in(
    sources: Mapping[Path, bytes], name: str, stems: Sequence[Path]
) -> ModuleSpec | None:
    for stem in stems:
        for file in (stem / "__init__.py", Path(f"{stem}.py")):
            if file in sources:
                return spec_from_file_location(name, file)
    return None


def _namespace_in(
    sources: Mapping[Path, bytes], name: str, stems: Sequence[Path]
) -> ModuleSpec | None:
    """A folder without `__init__.py`, which is no longer on disk."""
    files = list(sources)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [
        str(stem) for stem in stems if any(stem in file.parents for file in files)
    ]
    return spec if spec.submodule_search_locations else None
