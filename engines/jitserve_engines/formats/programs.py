"""Reads one Paddle program file, in either dialect."""

from dataclasses import replace
from pathlib import Path

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.assertions import chain_assertions
from jitserve_engines.formats.legacy.reader import read_legacy
from jitserve_engines.formats.legacy.release import release_of
from jitserve_engines.formats.opening import damaged, read_bytes, refuse_checkpoint
from jitserve_engines.formats.pir.reader import read_pir
from jitserve_engines.formats.program import Program
from jitserve_engines.formats.pruning import prune
from jitserve_engines.formats.releases import follow_release
from jitserve_engines.formats.scope import LimitError

# The readers take a file's structure on trust, so these are how a wrong one shows.
_WRONG_STRUCTURE = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def read_program(path: Path) -> Program:
    data = read_bytes(path)
    refuse_checkpoint(path, data)
    is_json = path.suffix == ".json" or data.startswith(b"{")
    try:
        program, release = read_pir(data) if is_json else (read_legacy(data), release_of(data))
        body = prune(chain_assertions(program.body))
        program = replace(program, body=follow_release(body, release))
    except LimitError as error:
        raise LoadError(f"{path} cannot be loaded: {error}. Flatten the function.") from error
    except ValueError as error:
        raise damaged(path, error) from error
    except _WRONG_STRUCTURE as error:
        raise damaged(path, f"it is not laid out like a Paddle program ({error!r})") from error
    _check_signature(path, program)
    return program


def _check_signature(path: Path, program: Program) -> None:
    if not program.output_names:
        raise LoadError(
            f"{path} has no outputs, so it is cut off or was saved for training. "
            "Save it with paddle.jit.save or paddle.static.save_inference_model."
        )
    if len(set(program.input_names)) != len(program.input_names):
        raise damaged(path, "two inputs have the same name")
    for name, variable in zip(program.input_names, program.body.arguments, strict=True):
        if variable.dtype is None or variable.is_array:
            raise LoadError(
                f"Input '{name}' of {path} is not a dense tensor of numbers. "
                "Save the function with tensors as its inputs."
            )
