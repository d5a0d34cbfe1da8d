"""Recurrent layers."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "rnn": "rnn(Input, *PreState, *WeightList, SequenceLength) -> Out, DropoutState, *State",
    "lstm_unit": "lstm_unit(X, C_prev) -> C, H",
    "gru_unit": "gru_unit(Input, HiddenPrev, Weight, Bias) -> Gate, ResetHiddenPrev, Hidden",
}
