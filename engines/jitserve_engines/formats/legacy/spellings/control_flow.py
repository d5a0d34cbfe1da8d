"""Tensor arrays and loop helpers. Ops with blocks are not respelled: see `legacy/reader.py`."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "increment": "increment(X, value=step) -> Out",
    "assert": "assert(Cond, *Data) -> _",
    "rnn_memory_helper": "assign(X, _=dtype) -> Out",
    "print": "print(In) -> Out",
    "lod_array_length": "array_length(X) -> Out",
    "read_from_array": "array_read(X, I) -> Out",
    # The file names the array as an output only. The reader adds its value so far as `Array`.
    "write_to_array": "array_write(Array, X, I) -> Out",
    "tensor_array_to_tensor": "array_to_tensor(X) -> Out, OutIndex",
    # The file calls both `slice`. The reader tells them apart by the types of their variables.
    "slice_array": (
        "slice_array(Input, StartsTensor|*StartsTensorList|starts, "
        "EndsTensor|*EndsTensorList|ends, _=axes, _=decrease_axis, _=infer_flags) -> Out"
    ),
    "slice_array_dense": (
        "slice_array_dense(Input, StartsTensor|*StartsTensorList|starts, _=EndsTensor, "
        "_=EndsTensorList, _=ends, _=axes, _=decrease_axis, _=infer_flags) -> Out"
    ),
}
