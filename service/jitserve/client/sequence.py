"""A served model as one sequence sees it."""

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from jitserve.client.remote import RemoteModel
from jitserve.client.requests import Allowance, Steps
from jitserve.wire.signature import Signature
from jitserve.wire.steps import Step, checked_id
from jitserve_engines.errors import InputError, NotFoundError


class RemoteSequence(RemoteModel):
    """A function's first call that succeeds starts its state. Make one call at a time."""

    def __init__(self, model: RemoteModel, name: int | str | None) -> None:
        super().__init__(model.name, model._version, model._timeout, model._retries)
        self._known = model._known
        self._id = uuid.uuid4().hex if name is None else checked_id(name)
        if not self._id:
            raise InputError(f"the id {name!r} means no sequence. Give another, or none.")
        self._started: dict[str, Signature] = {}  # A reload does not change them.
        self._tried: set[str] = set()

    def known_signature(self, function: str) -> Signature | None:
        known = self._started.get(function) or super().known_signature(function)
        return known and known.of_steps

    def end(self) -> Steps[None]:
        for function in self._tried:
            step, bare = Step(self._id, ends=True), Signature(function, (), ())
            with contextlib.suppress(NotFoundError):  # It is over, or never started.
                yield from super()._infer(bare, (), {}, None, self._allowance(), step)

    def _find(self, function: str, allowance: Allowance) -> Steps[Signature]:
        return (
            self._started.get(function) or (yield from super()._find(function, allowance)).of_steps
        )

    def _step_of_a_stream(self) -> Step:
        """A function that yields has no state, but follows the sequence to its version."""
        return Step(self._id)

    def _infer(
        self,
        signature: Signature,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        seed: int | None,
        allowance: Allowance,
        step: Step | None = None,
    ) -> Steps[dict[str, Any]]:
        name = signature.name
        if signature.state:
            self._tried.add(name)
        step = Step(self._id, starts=bool(signature.state) and name not in self._started)
        outputs = yield from super()._infer(signature, positional, named, seed, allowance, step)
        self._started[name] = signature
        return outputs
