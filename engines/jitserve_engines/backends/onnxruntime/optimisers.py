"""The names under which onnxruntime's graph optimisers are switched off."""

INEXACT = (
    "DivMulFusion",  # Turns 1 / a * b into b / a, for integers too.
    "ExpandElimination",  # Also drops one that takes a size from 1 to 0.
    "NoopElimination",  # Takes a float64 of 1 + 1e-9 for 1, and -0 + 0 for -0.
    "GatherToSliceFusion",  # A range of indices that crosses 0 becomes an empty slice.
    "AttentionFusion",  # These two assume a mask of ones and then zeros.
    "EmbedLayerNormFusion",
    "WeightBiasQuantization",  # Rounds weights that the file keeps in float.
    "DoubleQDQPairsRemover",  # Rounds once, to a scale of its own, where the file rounds twice.
    "QDQPropagationTransformer",  # May round signed values to uint8.
    "WhereDummyDq",  # Quantises a float operand.
    # Their kernel divides by the size of an empty operand, and is slower than the ops it replaces.
    "SkipLayerNormFusion",
    "BiasSkipLayerNormFusion",
    # These run only on GPUs, and the comparison at load runs on the CPU.
    "BiasDropoutFusion",
    "BiasSoftmaxFusion",
    "GroupQueryAttentionFusion",
    "GroupQueryAttentionPreNormFusion",
)
"""Always off."""

EXACT_SETTINGS = {
    # By default, a product with quantised weights rounds its float operand to int8.
    "session.qdq_matmulnbits_accuracy_level": "1",
    # The rest are onnxruntime's defaults today.
    "session.enable_dq_matmulnbits_fusion": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.set_denormal_as_zero": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "mlas.use_lut_gemm": "0",
}

FOLDING = ("ConvMulFusion", "ConvBNFusion", "MatMul_BatchNormalization_Fusion")
"""Those that fold scales into weights, and so copy them."""

FRAGILE = (
    "FuseReluClip",
    "Pad_Fusion",
    "SimplifiedLayerNormFusion",
    "LayerNormFusion",
    "QuickGeluFusion",
    "GemmTransposeFusion",
    "MatmulTransposeFusion",
    "MatMulScaleFusion",
    "MatMulIntegerToFloatFusion",
    "LabelEncoderFusion",
)
"""Those that are known to misread some graphs. They are off where no comparison could run."""

SUSPECTS = (
    *FRAGILE,
    *FOLDING,
    *"""
    EliminateSlice UnsqueezeElimination EliminateDropout PreShapeNodeElimination NotWhereFusion
    GemmSumFusion ClipQuantRewrite ReluQuantRewrite SliceConcatToSpaceToDepthFusion
    GatherSliceToSplitFusion BiasGeluFusion FastGeluFusion SwiGluFusion GeluFusion
    GemmActivationFusion MatMulActivationFusion MatMulAddFusion ReshapeFusion MatMulNBitsFusion
    DynamicQuantizeMatMulFusion QDQFinalCleanupTransformer QDQS8ToU8Transformer NhwcTransformer
    QDQSelectorActionTransformer ConvAddActivationFusion ConvAddFusion ConvActivationFusion
    FuseFp16InitializerToFp32NodeTransformer CastElimination EliminateIdentity TransposeOptimizer
    ConstantSharing CommonSubexpressionElimination NchwcTransformer ConstantFolding
    """.split(),  # noqa: SIM905
)
"""All that may run, roughly with those first that a function loses least by."""

_SPELLINGS = {
    "GeluFusion": ("GeluFusionL1", "GeluFusionL2"),
    "LayerNormFusion": ("LayerNormFusionL1", "LayerNormFusionL2"),
    "TransposeOptimizer": ("TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"),
}


def spelled(names: tuple[str, ...]) -> list[str]:
    """Some optimisers run twice, under two names. onnxruntime ignores a name that it lacks."""
    return [spelling for name in names for spelling in _SPELLINGS.get(name, (name,))]
