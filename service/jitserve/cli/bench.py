"""`jitserve bench`."""

import contextlib
import datetime
import importlib.util
import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich import box
from rich.table import Column, Table

from jitserve.cli import connecting
from jitserve.cli.printing import print_error
from jitserve.output.logs import printable
from jitserve.output.tables import plain_console
from jitserve_engines.advice import install_advice
from jitserve_engines.errors import Error, InputError

if TYPE_CHECKING:
    from jitserve.bench.results import LoadLevel, Results
    from jitserve.bench.session import Plan
    from jitserve.bench.target import Prepared, Target

FAILED, NOT_STARTED, INTERRUPTED = 1, 2, 130

_MOST_CONNECTIONS = 10_000
_LONGEST = 86_400
_SEARCH_CONCURRENCY = "32"
_SEQUENCE_LENGTH = 20
_COLOURS = {"result": "green", "error": "red", "warning": "yellow", "failed": "bold red"}


def _option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def bench(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL", help="The server, as http://localhost:8000 or grpc://localhost:8001."
        ),
    ],
    name: connecting.Name,
    concurrency: Annotated[
        str | None, _option("Load", "N,...", "Closed loops to sweep. The default is 1,8,32.")
    ] = None,
    rate: Annotated[
        str | None, _option("Load", "N,...", "Open loops to sweep, in requests a second.")
    ] = None,
    p99_limit: Annotated[
        float | None, _option("Load", "MS", "Find the highest rate whose p99 is within this.")
    ] = None,
    duration: Annotated[float, _option("Load", "SECONDS", "How long a step is measured.")] = 5,
    warmup: Annotated[float, _option("Load", "SECONDS", "Load before each step.")] = 1,
    timeout: Annotated[float, _option("Load", "SECONDS", "A slower request is an error.")] = 10,
    poisson: Annotated[
        bool, _option("Load", "", "Space an open loop's requests at random.", "--poisson")
    ] = False,
    max_connections: Annotated[int, _option("Load", "N", "The most for an open loop.")] = 256,
    sequence_length: Annotated[
        int | None, _option("Load", "N", "Steps in a sequence; 20 for a function with state.")
    ] = None,
    stream: connecting.Stream = None,
    shape: Annotated[
        list[str] | None, _option("Inputs", "NAME:1,3,...", "Else dynamic sizes are 1.")
    ] = None,
    ranges: Annotated[
        list[str] | None, _option("Inputs", "NAME=LOW:HIGH", "Else from 0 to 1.", "--range")
    ] = None,
    files: Annotated[
        list[str] | None,
        _option("Inputs", "[NAME=]FILE", "A .json, .npy or .npz; any file for BYTES.", "--input"),
    ] = None,
    form: Annotated[
        Literal["auto", "json", "binary"],
        _option(
            "Inputs", "auto|json|binary", "auto is binary if the server offers it.", "--format"
        ),
    ] = "auto",
    json_file: Annotated[
        Path | None, _option("Results", "FILE", "Write the results as JSON.", "--json")
    ] = None,
    html_file: Annotated[
        Path | None, _option("Results", "FILE", "Write a report with plots.", "--html")
    ] = None,
    max_p99: Annotated[float | None, _option("Results", "MS", "Fail if a step is slower.")] = None,
    max_error_rate: Annotated[
        float | None, _option("Results", "SHARE", "Fail if a step has more errors, as 0.01.")
    ] = None,
    min_throughput: Annotated[
        float | None, _option("Results", "N", "Fail if no step reaches so many a second.")
    ] = None,
    version: connecting.Version = None,
    api_key: connecting.ApiKey = None,
    header: connecting.Headers = None,
    ca_cert: connecting.CaCert = None,
    insecure: connecting.Insecure = False,
) -> None:
    """Load-test a model on any V2 server. Exits 1 if a threshold fails, 2 if it cannot start."""
    from jitserve.bench.session import Plan, Session
    from jitserve.bench.verdict import Thresholds
    from jitserve.client.addresses import checked_headers

    try:
        loads, first_rate = _loads(concurrency, rate, is_search=p99_limit is not None)
        thresholds = Thresholds(max_p99, max_error_rate, min_throughput)
        timing = duration, warmup, timeout
        plan = Plan(loads, *timing, max_connections, poisson, p99_limit, first_rate, thresholds)
        _check(plan)
        for path in filter(None, (json_file, html_file)):
            _check_writable(path)
        headers = checked_headers(connecting.parse_headers(header), api_key)
        verify = connecting.verification(ca_cert, insecure)
        target = _kind_of_target(url)(url, name, version, headers, verify)
        target.reads_streams = target.is_decoupled() if stream is None else stream
        length = _length_of_sequences(target, sequence_length)
        given = files or (), shape or (), ranges or ()
        request, results = _prepare(target, *given, form, length, timeout)
    except Error as error:
        print_error(error)
        raise typer.Exit(NOT_STARTED) from error
    with contextlib.closing(target):
        Session(target, request.open_socket, plan, results).run()
        with contextlib.suppress(Error):  # They then expire.
            request.end_sequences()
    try:
        _write(results, json_file, html_file)  # First, as Ctrl-C may have ended a pipe's reader.
    finally:
        _show(results)
    raise typer.Exit(INTERRUPTED if results.interrupted else FAILED if results.failures else 0)


def _kind_of_target(url: str) -> Callable[..., "Target"]:
    if not url.lower().startswith(("grpc://", "grpcs://")):
        from jitserve.bench.http_target import HttpTarget

        return HttpTarget
    if importlib.util.find_spec("hpack") is None:
        raise Error(f"gRPC needs the extra 'grpc'. {install_advice('grpc')}")
    from jitserve.bench.grpc_target import GrpcTarget

    return GrpcTarget


def _loads(
    concurrency: str | None, rate: str | None, is_search: bool
) -> tuple[list["LoadLevel"], float | None]:
    """The fixed steps, and where a search starts if `--rate` says so."""
    from jitserve.bench.results import LoadLevel

    if concurrency is None and rate is None:
        concurrency = _SEARCH_CONCURRENCY if is_search else "1,8,32"
    closed = [LoadLevel(concurrency=n) for n in _numbers("--concurrency", concurrency, int)]
    rates = _numbers("--rate", rate, float)
    if not is_search:
        return closed + [LoadLevel(rate=each) for each in rates], None
    if len(rates) > 1:
        raise InputError("with --p99-limit, --rate is the one rate at which the search starts.")
    return closed, rates[0] if rates else None


def _length_of_sequences(target: "Target", flag: int | None) -> int:
    if flag is not None and flag < 1:
        raise InputError(f"--sequence-length is {flag}, expected a number of 1 or more.")
    return flag or (_SEQUENCE_LENGTH if target.has_state() else 0)


def _numbers(flag: str, text: str | None, kind: type) -> list[Any]:
    try:
        return [] if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} is {text!r}, expected numbers such as 1,8,32.") from None


def _check(plan: "Plan") -> None:
    from jitserve.bench.session import MOST_PLANNED

    def within(flag: str, value: float | None, least: float, most: float = math.inf) -> None:
        if value is not None and not (least <= value <= most and value < math.inf):
            span = f"from {least:g} to {most:,.0f}" if most < math.inf else f"of {least:g} or more"
            raise InputError(f"{flag} is {value}, expected a number {span}.")

    within("--duration", plan.duration, 0.01, _LONGEST)
    within("--warmup", plan.warmup, 0, _LONGEST)
    within("--timeout", plan.timeout, 0.001, _LONGEST)
    within("--max-connections", plan.max_connections, 1, _MOST_CONNECTIONS)
    within("--p99-limit", plan.p99_limit_ms, 0.001)
    within("--max-p99", plan.thresholds.max_p99_ms, 0)
    within("--max-error-rate", plan.thresholds.max_error_rate, 0, 1)
    within("--min-throughput", plan.thresholds.min_throughput, 0)
    for load in plan.loads:
        within("--concurrency", load.concurrency, 1, _MOST_CONNECTIONS)
    for rate in (plan.first_rate, *(load.rate for load in plan.loads)):
        within("--rate", rate, 0.001, MOST_PLANNED / max(plan.duration, plan.warmup))


def _check_writable(path: Path) -> None:
    """Before the test, so that a mistyped folder does not cost its results."""
    if path.is_dir() or not (
        os.access(path, os.W_OK) or (path.parent.is_dir() and os.access(path.parent, os.W_OK))
    ):
        raise InputError(f"cannot write {path}: expected a file in a folder that can be written.")


def _prepare(
    target: "Target",
    files: Sequence[str],
    shapes: Sequence[str],
    ranges: Sequence[str],
    form: str,
    length: int,
    timeout: float,
) -> tuple["Prepared", "Results"]:
    """The request that the test will send, and results without steps."""
    from jitserve.bench.inputs import make_inputs
    from jitserve.bench.results import Results
    from jitserve.cli.tensor_files import read_inputs
    from jitserve.wire.signature import Signature
    from jitserve_engines.tensors.signature import describe_array

    signature = target.signature()
    given = read_inputs(signature, files)
    unwanted = {
        name
        for name in target.optional_inputs() - given.keys()
        if not any(each.startswith((f"{name}:", f"{name}=")) for each in (*shapes, *ranges))
    }
    wanted = tuple(spec for spec in signature.inputs if spec.name not in unwanted)
    inputs = make_inputs(Signature.of_tensors(signature.name, wanted, ()), given, shapes, ranges)
    described = [f"{name}: {describe_array(each)}" for name, each in inputs.items()]
    request = target.prepare(inputs, form, length, timeout)
    if refusal := request.refusal:
        advice = " --shape, --range, --input and --format change the request."
        raise Error(
            f"the server refuses a request with ({', '.join(described)}): "
            f"{str(refusal).rstrip('.')}.{advice if isinstance(refusal, InputError) else ''}"
        )
    started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    sent = described, request.format, request.size, length
    return request, Results(target.url, target.model, target.server()[0], started, *sent)


def _show(results: "Results") -> None:
    from jitserve.bench.wording import describe, remarks, table

    console = plain_console()
    console.print("\n" + printable(f"{results.model} at {describe(results)}"), soft_wrap=True)
    headings, rows = table(results)
    if rows:
        # Units go on a second line, so that the table fits 80 columns.
        columns = (
            Column(
                heading.replace(" ", "\n").replace("/", "\n/"),
                justify="left" if heading == "load" else "right",
                no_wrap=heading != "errors",
                overflow="fold",
            )
            for heading in headings
        )
        grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in rows:
            grid.add_row(*row)
        console.print(grid)
    for level, text in remarks(results):
        console.print(f"{level}: {printable(text)}", style=_COLOURS[level], soft_wrap=True)


def _write(results: "Results", json_file: Path | None, html_file: Path | None) -> None:
    from jitserve.bench.report import html_report

    try:
        if json_file is not None:
            json_file.write_text(json.dumps(results.as_json(), indent=2) + "\n")
        if html_file is not None:
            html_file.write_text(html_report(results), "utf-8")
    except OSError as error:
        raise Error(f"cannot write the results: {error}.") from error
