"""Compiles the C modules beside their sources. With no compiler, the package goes without them."""

import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import CCompilerError, ExecError, PlatformError

SOURCES = "service/jitserve/wire/compiled"


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            built = compile_modules(Path(self.root, SOURCES))
        except (CCompilerError, ExecError, PlatformError) as error:
            self.app.display_warning(f"jitserve will be slower without its C modules: {error}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["artifacts"] += [f"/{SOURCES}/{file.name}" for file in built]
        build_data |= {"pure_python": False, "tag": f"cp311-abi3-{platform}"}


def compile_modules(folder: Path) -> list[Path]:
    modules = [Extension(c.stem, [str(c)], py_limited_api=True) for c in folder.glob("*.c")]
    command = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        command.build_lib = command.build_temp = scratch
        command.ensure_finalized()
        command.run()
        # Each appears whole, since an editable install may be starting a server meanwhile.
        return [file.replace(folder / file.name) for file in map(Path, command.get_outputs())]
