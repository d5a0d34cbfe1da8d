"""Recurrent layers."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "rnn": "rnn(Input, *PreState, *WeightList, SequenceLength) -> Out, DropoutState, *State",
}
