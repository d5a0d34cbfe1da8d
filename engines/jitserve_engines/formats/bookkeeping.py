"""Op attributes that steer training, debugging or the choice of a kernel, but never a result."""

from typing import Any

_NAMES = frozenset(
    {
        # Where an op came from, and its part in training.
        *("op_role", "op_role_var", "op_callstack", "op_namescope", "struct_name", "name"),
        *("stop_gradient", "persistable", "trainable", "chunk_id", "op_dist_attr", "origin_id"),
        *("is_inplace", "sym_shape_str", "is_distributed", "is_parameter", "need_clip"),
        # Where and by which library it runs.
        *("op_device", "place", "force_cpu", "use_cudnn", "use_gpudnn", "use_addto"),
        *("exhaustive_search", "workspace_size_MB", "use_mkldnn", "use_onednn"),
        *("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "@ENABLE_CACHE_RUNTIME_CONTEXT@"),
        # Read by oneDNN's int8 and bfloat16 kernels alone.
        *("mkldnn_data_type", "onednn_data_type", "use_quantizer", "force_fp32_output"),
        *("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_weights", "Scale_x", "Scale_y"),
        # Statistics that quantisation tools leave for other back ends.
        *("with_quant_attr", "out_threshold", "skip_quant", "quantization_type"),
        *("activation_bits", "weight_bits", "quantize_weight_bits", "out_min", "out_max"),
    }
)
_STATISTICS = ("Input", "Filter", "Output", "Out", "X", "Y", "out")
_OF_A_VARIABLE = (".min", ".max", "_quant_scale")


def is_bookkeeping(name: str, value: Any) -> bool:
    if name in _NAMES or name.endswith(_OF_A_VARIABLE):
        return True
    if name.endswith("_threshold"):  # Such as Input0_threshold, but not nms_threshold.
        slot = name.removesuffix("_threshold")
        return slot in _STATISTICS or slot[-1:].isdigit()
    # Switches that Paddle's own optimiser turns on. One that is on is left for the lowering.
    return name.startswith(("fuse_", "fused_")) and not value
