"""Works through files a few pages at a time, and reports them in order."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jitserve.cli.predicting.drawings import Drawings, save_drawing
from jitserve.cli.predicting.predictor import Predictor
from jitserve.cli.predicting.printing import JsonPrinter, Outcome, TextPrinter
from jitserve.core.errors import report
from jitserve.output.file_names import encodable
from jitserve.output.logs import printable
from jitserve.tasks.documents import open_document
from jitserve_engines.errors import Error, InputError
from jitserve_engines.runtime.cores import usable_cores

Job = tuple[Callable[[], Outcome], float]
"""With its share of a file."""

_MOST_AT_ONCE = 8


def run(
    predictor: Predictor, files: Sequence[Path], pages: str | None, out: Path | None, as_json: bool
) -> bool:
    """Returns whether all went well."""
    drawings = None if out is None else Drawings(out, files)
    printer = JsonPrinter() if as_json else TextPrinter(len(files) > 1)
    jobs = (job for file in files for job in _jobs(predictor, file, pages, drawings))
    console, failures = Console(stderr=True), 0
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    bar = progress.add_task("files", total=len(files))
    with progress:
        for outcome, share in _in_order(jobs):
            progress.stop()  # The results may go to the same terminal.
            printer.add(outcome)
            if outcome.error is not None:
                failures += 1
                print(f"error: {outcome.title}: {printable(outcome.error)}", file=sys.stderr)
            progress.advance(bar, share)
            progress.start()
    printer.close()
    return not failures


def _jobs(
    predictor: Predictor, file: Path, pages: str | None, drawings: Drawings | None
) -> list[Job]:
    try:
        content = _read(file)
        with open_document(content, pages) as document:
            numbers = document.numbers
        places = [
            drawings.place_for(file, n, len(numbers) == 1) if drawings else None for n in numbers
        ]
    except Error as error:
        return [(partial(Outcome, file, error=encodable(str(error))), 1.0)]
    outcomes = [Outcome(file, number, numbers != [0]) for number in numbers]
    return [
        (partial(_predict, predictor, content, outcome, place), 1 / len(numbers))
        for outcome, place in zip(outcomes, places, strict=True)
    ]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}.") from error


def _predict(predictor: Predictor, content: bytes, outcome: Outcome, place: Path | None) -> Outcome:
    assert outcome.page is not None
    page = outcome.page
    try:
        outcome = replace(outcome, result=predictor(content, page))
        if place is not None:
            save_drawing(content, page, outcome.result, place)
    except Exception as error:
        return replace(outcome, error=encodable(report(error, outcome.title)))
    return outcome


def _in_order(jobs: Iterator[Job]) -> Iterator[tuple[Outcome, float]]:
    """Only a few files are in memory at once."""
    count = min(usable_cores() + 1, _MOST_AT_ONCE)
    pool = ThreadPoolExecutor(count)
    waiting: deque[tuple[Future[Outcome], float]] = deque()
    for work, share in jobs:
        waiting.append((pool.submit(work), share))
        if len(waiting) == count:
            future, share = waiting.popleft()
            yield future.result(), share
    yield from ((future.result(), share) for future, share in waiting)
