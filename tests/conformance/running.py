"""Runs cases on devices, in a child process, since a back end may crash."""

import contextlib
import gc
import io
import logging
import multiprocessing
import random
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import onnx_ir as ir

from jitserve_engines.compiler.unpacking import unpack as graph_of
from jitserve_engines.errors import DeviceError, InputError, LoadError
from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from tests.conformance.cases import ONNX_FILE
from tests.conformance.forms import other_forms, other_inputs
from tests.layers import assert_matches
from tests.op_cases.store import unpack

FAULTS = ("wrong", "crashed")
AS_SAVED = "as saved"
_LONGEST_SECONDS = 300
_SEED = 0


@dataclass(frozen=True)
class Outcome:
    case: str
    form: str
    device: str
    verdict: str
    """`matches`, `referred` (onnxruntime stood in, and matches), `refused`, or one of `FAULTS`."""
    detail: str = ""

    def __str__(self):
        return f"{self.verdict}: {self.case} ({self.form}) on {self.device}. {self.detail}"


def run_cases(cases, devices, most_forms=None):
    """Yield the outcomes on `cpu` and on `devices`. Call it before any back end has started.

    `most_forms` limits how many other forms of each case run, after the one that was saved.
    """
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(cases):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_report, args=(cases[done:], devices, most_forms, writer))
        child.start()
        writer.close()
        last = None
        try:
            while done < len(cases) and reader.poll(_LONGEST_SECONDS):
                if (outcome := reader.recv()) is None:
                    done, last = done + 1, None
                else:
                    yield (last := outcome)
        except EOFError:
            pass
        finally:
            child.kill()
            child.join()
        if done < len(cases):
            after = f"after {last.form} on {last.device}" if last else "at once"
            detail = f"It ended with {child.exitcode} {after}."
            yield Outcome(cases[done].name, "some form", "some device", "crashed", detail)
            done += 1


def _report(cases, devices, most_forms, pipe):
    gc.freeze()  # Loads collect garbage, and the cases are many objects.
    for case in cases:
        for outcome in run_case(case, devices, most_forms):
            pipe.send(outcome)
        pipe.send(None)


def run_case(case, devices, most_forms=None):
    """As `run_cases`, for one case and in this process."""
    layer = yield from _run_form(case, AS_SAVED, devices)
    if layer is None or most_forms == 0:
        return
    if ONNX_FILE in case.files:
        model = ir.from_proto(onnx.load_model_from_string(case.files[ONNX_FILE]))
    else:
        model = graph_of(layer.engines["forward"].compiled)
    forms = list(other_forms(case, model))
    random.Random(case.name).shuffle(forms)
    for name, form in forms[:most_forms]:
        yield from _run_form(form, name, devices)


def _run_form(case, form, devices):
    """Returns the layer on `cpu`, if that gives the right answers."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            layer = load(unpack(case.files, Path(folder)))
    except LoadError as error:
        blames_file = any(word in str(error) for word in ("damaged", "malformed"))
        yield Outcome(case.name, form, "cpu", "wrong" if blames_file else "refused", str(error))
        return None
    function = layer.function("forward")
    verdict, detail = _judge(function, case, case.calls)
    if verdict != "matches":
        yield Outcome(case.name, form, "cpu", verdict, detail)
        return None
    more = [(each, _answer(function, each)) for each in _more_inputs(function, case)]
    if form == AS_SAVED and ONNX_FILE in case.files:
        verdict, detail = _judge(function, case, _by_reference(case, more[:1]))
    yield Outcome(case.name, form, "cpu", verdict, detail)
    for device in devices:
        try:
            with _warnings() as logged:
                moved = layer.to(device).function("forward")
        except (DeviceError, LoadError) as error:
            yield Outcome(case.name, form, device, "refused", str(error))
        else:
            verdict, detail = _judge(moved, case, case.calls, more)
            yield Outcome(case.name, form, device, verdict, detail or logged.getvalue().strip())
    return layer


@contextlib.contextmanager
def _warnings():
    """They say why a function was left to onnxruntime."""
    logger, handler = logging.getLogger("jitserve_engines"), logging.StreamHandler(io.StringIO())
    logger.addHandler(handler)
    try:
        yield handler.stream
    finally:
        logger.removeHandler(handler)


def _more_inputs(function, case):
    return other_inputs(function.inputs, case.calls[0][0]) if case.calls else ()


def _judge(function, case, calls, more=()):
    """The verdict and its detail. In `more`, outputs of None stand for a refusal."""
    engine = function.engine
    referred = engine.device == "openvino" and engine.provider != "OpenVINO"
    everything = [*calls, *more, *((inputs, None) for inputs in case.bad), *calls[:1]]
    for number, (inputs, expected) in enumerate(everything):
        try:
            if expected is None:  # A back end may treat shapes that it has seen in another way.
                assert not any(_answer(function, inputs) for _ in range(3)), "it took bad input"
                continue
            arrays = function.bind(*inputs)
            outputs = engine.run(arrays, Run(False, _SEED))
            if function.traits.random and case.name.startswith("onnx/"):  # They hold numpy's draws.
                outputs, expected = ([np.zeros_like(a) for a in s] for s in (outputs, expected))
            _compare(outputs, expected, case)
            if hasattr(engine, "without_fallback"):
                if own := _answer(function, inputs, engine.without_fallback()):
                    _compare(own, expected, case)
                referred |= not own and number < len(calls)
        except InputError as error:
            return "refused" if engine.device == "cpu" else "wrong", f"Call {number}: {error}"
        except AssertionError as error:
            return "wrong", f"Call {number}: {' '.join(str(error).split())[:500]}"
    return "referred" if referred else "matches", ""


def _answer(function, inputs, engine=None):
    try:
        return (engine or function.engine).run(function.bind(*inputs), Run(False, _SEED))
    except InputError:
        return None


def _compare(outputs, expected, case):
    assert len(outputs) == len(expected)
    for got, want in zip(outputs, expected, strict=True):
        rtol, atol = case.rtol, case.atol
        if ONNX_FILE in case.files and want.dtype.kind in "fV" and want.size:
            # ONNX's absolute tolerance of 1e-7 is below the rounding of a sum's terms.
            scale = np.abs(np.nan_to_num(want.astype("float64"), posinf=0, neginf=0)).max()
            rounding = 2 * float(ml_dtypes.finfo(want.dtype).eps)
            rtol, atol = max(rtol, rounding), max(atol, rounding * min(scale, 100))
        assert_matches([got], [want], rtol, atol)


def _by_reference(case, calls):
    """The same inputs with the answers of ONNX's evaluator, where it can give them."""
    model = onnx.load_model_from_string(case.files[ONNX_FILE])
    names = [value.name for value in model.graph.input]

    def evaluate(inputs):
        outputs = evaluator.run(None, dict(zip(names, inputs, strict=False)))
        return [np.asarray(output) for output in outputs]

    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            evaluator = onnx.reference.ReferenceEvaluator(model)
            _compare(evaluate(case.calls[0][0]), case.calls[0][1], case)
            return [(inputs, evaluate(inputs)) for inputs, outputs in calls if outputs]
    except Exception:  # It lacks some ops, and raises all kinds.
        return []
