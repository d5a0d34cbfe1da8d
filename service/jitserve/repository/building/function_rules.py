"""What a model's settings mean for its functions. `serve` and `inspect` both go by it."""

from collections.abc import Collection, Sequence

from jitserve.repository.scanning.scan import CODE_FILE, ScannedVersion
from jitserve.repository.settings.model import FunctionSettings
from jitserve.repository.settings.state import with_state
from jitserve.scheduling.lane import Batching
from jitserve.tasks.registry import Finding
from jitserve.wire.signature import Signature
from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.settings_file import FILE_NAME
from jitserve_engines.tensors.signature import TensorSpec, Traits


def check_function_names(
    scanned: ScannedVersion, saved: Collection[str], written: Collection[str], found: Finding
) -> None:
    """Raises `LoadError` unless the functions of every kind and the settings agree."""
    own = scanned.settings
    written = [name for name in written if name not in own.exclude]
    if clashes := set(saved) & set(written):
        raise LoadError(
            f"'{min(clashes)}' is both a saved function and one in {CODE_FILE}. Rename the latter."
        )
    taken = {*saved, *written, *own.exclude}
    written += [name for name in found.task.functions if name not in taken]
    if not saved and not written:
        advice = f"{CODE_FILE} has nothing to serve. Mark a function @jitserve.function."
        raise LoadError(found.refusal or advice)
    declared = own.declarations
    if misplaced := {*declared.shapes, *declared.outputs, *own.states} & set(written):
        raise LoadError(
            f"{FILE_NAME} has `state`, `shapes` or `outputs` for the Python function "
            f"'{min(misplaced)}'. They are for saved functions."
        )
    unknown = own.functions.keys() - {*saved, *written, *own.exclude}
    if unknown and not scanned.has_unread_code and found.refusal is None:
        raise LoadError(
            f"{FILE_NAME} has settings for function '{min(unknown)}', "
            f"but the functions are: {', '.join([*saved, *written])}."
            f"{did_you_mean(min(unknown), [*saved, *written])}"
        )


def signature_of(
    name: str, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], scanned: ScannedVersion
) -> Signature:
    """A saved function's. Raises `LoadError` if its state does not fit."""
    signature = Signature.of_tensors(name, inputs, outputs)
    return with_state(signature, scanned.settings.states.get(name, {}))


def choose_batching(traits: Traits, settings: FunctionSettings) -> Batching:
    rows = settings.max_batch_rows
    if traits.random:  # Whatever the settings say: a seeded call's draws must be its own.
        return Batching(False, "it draws random numbers", rows)
    if settings.batching != "auto":
        reason = f"it is turned {'on' if settings.batching else 'off'} in {FILE_NAME}"
        return Batching(settings.batching, reason, rows, forced=settings.batching)
    if traits.mixes_rows is None:
        return Batching(True, "its graph proves that rows are independent", rows)
    return Batching(False, traits.mixes_rows, rows)
