"""Sequence decoding."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "viterbi_decode": "viterbi_decode(Input, Transition, Length) -> Scores, Path",
    "crf_decoding": "crf_decoding(Emission, Transition, Label, Length) -> ViterbiPath",
    "gather_tree": "gather_tree(Ids, Parents) -> Out",
    "edit_distance": "edit_distance(Hyps, Refs, HypsLength, RefsLength) -> SequenceNum, Out",
    "ctc_align": "ctc_align(Input, InputLength) -> Output, OutputLength",
}
