"""Families of ONNX ops that the passes treat alike."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNARY = _names("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
    com.microsoft.Gelu com.microsoft.QuickGelu
""")
"""Each element of the result follows from the same element of the only operand."""

BROADCASTING = _names("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor
    com.microsoft.BiasGelu com.microsoft.FastGelu
""")
"""Elementwise, after numpy's broadcasting."""

REDUCTIONS = _names("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare
""")

RANDOM = _names("""
    Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
""")

ACTIVATIONS = _names("Gelu HardSigmoid HardSwish LeakyRelu Relu Sigmoid Tanh")
"""Unary ops that are finite wherever their operand is."""
