"""Where `--draw` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jitserve.cli.predicting.inputs import DRAWN_ENDING, IMAGE_SUFFIXES
from jitserve.tasks.documents import open_image
from jitserve.tasks.vision.drawing import DRAWN_PIXELS, draw
from jitserve_engines.errors import InputError


class Drawings:
    def __init__(self, out: Path, inputs: Sequence[Path]) -> None:
        """Raises `InputError` if `out` cannot take the drawings of those files."""
        self._out = out
        self._is_one_file = out.suffix.lower() in IMAGE_SUFFIXES and not out.is_dir()
        self._taken: set[str] = set()
        if self._is_one_file and len(inputs) > 1:
            raise InputError(f"{out} can hold one drawing, not {len(inputs)}. Name a folder.")
        if self._is_one_file and out.exists() and inputs[0].exists() and out.samefile(inputs[0]):
            raise InputError(f"{out} is the input. Draw into another file.")
        try:
            (out.parent if self._is_one_file else out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror}.") from error

    def place_for(self, file: Path, page: int, is_only_page: bool) -> Path:
        """Each gets its own, even if files in several folders have one name."""
        if self._is_one_file:
            if not is_only_page:
                raise InputError(f"{self._out} can hold one page. Name a folder, or use --pages.")
            return self._out
        name = stem = file.stem if is_only_page else f"{file.stem}-{page}"
        count = 1
        while name.lower() in self._taken:
            name = f"{stem} ({(count := count + 1)})"
        self._taken.add(name.lower())
        return self._out / f"{name}{DRAWN_ENDING}"


def save_drawing(file: bytes, page: int, result: Any, place: Path) -> None:
    """Raises `InputError`."""
    with open_image(file, str(page), DRAWN_PIXELS) as shown:
        image = draw(shown, result)
    try:
        image.save(place, quality=90)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {place}: {error}.") from error
