"""A call must be refused, or else answered alike whatever memory held, and as its oracle does."""

import contextlib

import numpy as np

from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.errors import InputError, LoadError
from jitserve_engines.runtime.devices import host_cpu
from tests.extremes.memory import fenced, fresh_memory_filled
from tests.extremes.trial import Fault

LOADING, ORACLE = "in the load", "in the oracle"
_LARGEST_COMPARED = 100_000
_ORDINARY = (1e-4, 1e4)  # Beyond, an oracle rounds and overflows in ways of its own.


def judge(trial, first, devices, watch):
    """Yield the faults of the load, and of the calls from number `first` on."""
    watch.begin(0, "no call", LOADING)
    calls = trial.calls()
    watch.begin(0, calls[0][0] if calls else "no call", LOADING)
    try:
        subject = _Subject(trial, devices, watch)
        if trial.is_valid:
            subject.function(*calls[0][1])
    except (LoadError, InputError, MemoryError) as error:
        yield from [Fault("refused", trial.name, "its own call", str(error))] * trial.is_valid
        return
    except Exception as error:
        yield Fault("raised", trial.name, "the load", repr(error))
        return
    for number, (words, inputs) in list(enumerate(calls))[first:]:
        try:
            if found := subject.fault(number, words, inputs):
                yield Fault(found[0], trial.name, words, found[1])
        except Exception as error:
            yield Fault("raised", trial.name, words, repr(error))


class _Subject:
    def __init__(self, trial, devices, watch):
        layer = trial.load()
        self.function = next(map(layer.function, layer.engines))
        self._watch, self._engine = watch, self.function.engine
        self._others = [layer.to(each).function(self.function.name).engine for each in devices]
        self._oracle = None if self.function.traits.random else trial.oracle
        self._is_oracle_proved, self._plain = False, None
        compiled, cpu = self._engine.compiled, host_cpu()
        if trial.threads > 1:
            session = sessions.open_session(compiled, cpu, trial.threads)
            self._engine, self._others = OrtEngine(compiled, cpu, session), []
        else:
            with contextlib.suppress(LoadError):  # It has no arena, so each tensor is from malloc.
                self._plain = OrtEngine(compiled.plain(), cpu)

    def fault(self, number, words, inputs):
        """Its kind and its detail, or None."""
        watch = self._watch
        watch.begin(number, words, "on cpu")
        try:
            arrays = fenced(self.function.bind(*inputs))
        except InputError:
            return None
        outputs = watch.answer(self._engine, arrays)
        if outputs is None or sum(output.size for output in outputs) > _LARGEST_COMPARED:
            return None
        is_ordinary = all(map(_is_ordinary, arrays))
        if self._plain:
            one, other = (self._plain_answer(arrays, pattern) for pattern in (0xB5, 0x3C))
            if one and other and not _agree(one, other):
                return "garbage", f"It gave {_shown(one)}, and then {_shown(other)}"
            if one and is_ordinary and not _agree(outputs, one):
                return "wrong", f"It gave {_shown(outputs)}, and unoptimised {_shown(one)}"
        for engine in self._others:
            watch.begin(number, words, f"on {engine.device}")
            for _ in range(2):  # The first call with any shapes goes to onnxruntime.
                if (
                    (own := watch.answer(engine, arrays))
                    and is_ordinary
                    and not _agree(own, outputs)
                ):
                    return "wrong", f"{engine.device} gave {_shown(own)} for {_shown(outputs)}"
        if self._oracle and is_ordinary and (number == 0 or self._is_oracle_proved):
            watch.begin(number, words, ORACLE)
            return self._against_the_oracle(inputs, outputs)
        return None

    def _plain_answer(self, arrays, pattern):
        with fresh_memory_filled(pattern):
            return self._watch.answer(self._plain, arrays)

    def _against_the_oracle(self, inputs, outputs):
        try:
            expected = [np.asarray(each) for each in self._oracle(inputs)]
        except Exception:  # It raises all kinds.
            return None
        if _agree(outputs, expected):
            self._is_oracle_proved = True
        elif self._is_oracle_proved:
            return "wrong", f"It gave {_shown(outputs)} for {_shown(expected)}"
        return None


def _is_ordinary(array):
    if array.dtype.kind not in "fiu":
        return True
    sizes = np.abs(array[array != 0].astype("float64"))
    return bool(((_ORDINARY[0] < sizes) & (sizes < _ORDINARY[1])).all())


def _agree(outputs, expected):
    """Loosely, since rounding is not what these calls are after."""

    def same(got, want):
        if got.shape != want.shape or got.dtype.kind in "OU":
            return np.array_equal(got, want)
        if got.dtype == want.dtype and got.tobytes() == want.tobytes():
            return True
        return np.allclose(got.astype("float64"), want.astype("float64"), 1e-2, 1e-2, True)

    return all(map(same, outputs, expected))


def _shown(arrays):
    return " ".join(f"{list(array.shape)}{array.ravel()[:4].tolist()}" for array in arrays)
