"""Imports one version's `functions.py` apart from all other code.

Its folder becomes a package with a name of its own, so siblings come by relative import, and two
versions never share a module. No bytecode is read or written: it is trusted by size and second.
Source that is handed in goes before the files, so that all workers run the same code.
"""

import contextlib
import importlib
import itertools
import linecache
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from jitserve_engines.errors import LoadError

_PREFIX = "_jitserve_model_"
_numbers = itertools.count(1)
_packages: dict[str, "Package"] = {}


def read_sources(files: Iterable[str]) -> dict[Path, bytes]:
    """The Python files among them, by absolute path."""
    sources = {}
    for file in map(Path, files):
        with contextlib.suppress(OSError):  # An import of it will say so.
            if file.suffix == ".py" and file.is_file():
                sources[file.absolute()] = file.read_bytes()
    return sources


class Package:
    def __init__(self, file: Path, sources: Mapping[Path, bytes]) -> None:
        self.sources = dict(sources)
        """By absolute path. A module that has to be read from its file is added."""
        self._file = file
        self._name = f"{_PREFIX}{next(_numbers)}"

    def load(self) -> ModuleType:
        """Run the file. Raises `LoadError`. Call `close` afterwards in either case."""
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        _packages[self._name] = self
        spec = ModuleSpec(self._name, None, is_package=True)
        spec.submodule_search_locations = [str(self._file.parent)]
        sys.modules[self._name] = module_from_spec(spec)
        try:
            return importlib.import_module(f"{self._name}.{self._file.stem}")
        except BaseException as error:
            raise LoadError(self._describe(error)) from error

    def close(self) -> None:
        _packages.pop(self._name, None)
        for name in list(sys.modules):
            if name.partition(".")[0] == self._name:
                module = sys.modules.pop(name)
                linecache.cache.pop(getattr(module, "__file__", ""), None)
                # Caches in `typing` keep its classes, and through them all of its data.
                vars(module).clear()

    def _describe(self, error: BaseException) -> str:
        folder = self._file.parent
        places = [(at.filename, at.lineno) for at in traceback.extract_tb(error.__traceback__)]
        text = str(error).replace(self._name, "")
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
            text = error.msg
        own = [(Path(file), line) for file, line in places if Path(file).is_relative_to(folder)]
        where = f" at {own[-1][0].relative_to(folder)} line {own[-1][1]}" if own else ""
        message = f"{self._file.name} cannot be imported: {type(error).__name__}{where}: {text}."
        if isinstance(error, ModuleNotFoundError) and (name := error.name):
            if (folder / f"{name}.py").exists() or (folder / name).is_dir():
                return f"{message} Import a file beside it with `from . import {name}`."
            if not name.startswith(_PREFIX):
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
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (package := _packages.get(name.partition(".")[0])) is None or path is None:
            return None
        spec = PathFinder.find_spec(name, path)
        for folder in path:  # Their listings would go stale.
            sys.path_importer_cache.pop(folder, None)
        if spec is not None and isinstance(spec.loader, ExtensionFileLoader):
            return spec
        stems = [Path(folder, name.rpartition(".")[2]).absolute() for folder in path]
        spec = _module_in(package.sources, name, stems) or spec
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, package.sources)
        return spec or _namespace_in(package.sources, name, stems)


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
