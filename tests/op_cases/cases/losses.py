import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, ints, raw_op

REDUCTIONS = ("none", "mean", "sum")
LOGITS, LABELS, WEIGHT = floats(4, 3), np.int64([0, 2, 1, 2]), floats(3, low=0.5)
CHANCES = floats(4, 3, low=0, high=1)
EXTREME = np.float32([[-90, 0, 3], [0, 200, 1], [1, 1, 1], [0, 1, -1e4]])


def classes(x, label, weight):
    return [
        [
            f(x, label, reduction=reduction),
            f(x, label, weight=weight, ignore_index=2, reduction=reduction),
        ]
        for f in (F.cross_entropy, F.nll_loss)
        for reduction in REDUCTIONS
    ]


def composed(x, y, label):
    sign = paddle.sign(y)
    return [
        *(F.mse_loss(x, y), F.l1_loss(x, y), F.square_error_cost(x, y)),
        *(F.margin_ranking_loss(x, y, sign), F.hinge_embedding_loss(x, sign)),
        *(F.soft_margin_loss(x, sign), F.multi_label_soft_margin_loss(x, sign)),
        *(F.cosine_embedding_loss(x, y, sign[:, 0]), F.triplet_margin_loss(x, y, x * y)),
        *(F.poisson_nll_loss(x, y.abs()), F.sigmoid_focal_loss(x, (y > 0).astype("float32"))),
        *(F.dice_loss(F.softmax(x), label[:, None]), F.multi_margin_loss(x, label)),
        *(F.cosine_similarity(x, y), F.pairwise_distance(x, y)),
    ]


CASES = {
    "classes": case(
        lambda *inputs: classes(*inputs),
        *(LOGITS, LABELS, WEIGHT),
        dynamic=[(0,), (0,), ()],
        more=((EXTREME, LABELS, WEIGHT), (LOGITS, np.int64([2] * 4), WEIGHT)),
        bad=((LOGITS, LABELS - 1, WEIGHT), (LOGITS, LABELS + 1, WEIGHT)),
    ),
    "cross_entropy": case(
        lambda x, soft, label, image, pixels: [
            F.cross_entropy(x, soft, soft_label=True, reduction="none"),
            F.cross_entropy(soft, label, use_softmax=False, reduction="none"),
            F.cross_entropy(x, label, label_smoothing=0.1),
            F.softmax_with_cross_entropy(x, label[:, None], return_softmax=True),
            F.softmax_with_cross_entropy(image, pixels[:, None], axis=1),
            F.nll_loss(image, pixels, reduction="none"),
        ],
        *(EXTREME, CHANCES, LABELS, floats(2, 3, 2, 2), ints(2, 2, 2, low=0, high=3)),
    ),
    "binary": case(
        lambda x, p, y: [
            F.binary_cross_entropy(p, y, reduction="none"),
            F.binary_cross_entropy(p.round(), y, weight=p),
            F.binary_cross_entropy_with_logits(x, y, reduction="none"),
            F.log_loss(p[:, :1], y[:, :1]),
        ],
        *(EXTREME, CHANCES, CHANCES[::-1].copy()),
        bad=((LOGITS, CHANCES + 1, CHANCES),),
    ),
    "positive_weight": case(
        lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, reduction="none", pos_weight=w),
        *(LOGITS, CHANCES, WEIGHT),
        dynamic=(),
    ),
    "distances": case(
        lambda x, p: [
            [F.kl_div(x, F.relu(p - 0.3), reduction) for reduction in (*REDUCTIONS, "batchmean")],
            F.smooth_l1_loss(x, p, "none", delta=0.7),
            F.label_smooth(p, epsilon=0.2),
            F.label_smooth(p, x[:1], epsilon=0.2),
            [paddle.incubate.identity_loss(x, reduction) for reduction in REDUCTIONS],
        ],
        LOGITS,
        CHANCES,
        dynamic=(),  # Paddle 3.3 saves "batchmean" as a division by the declared size, even -1.
    ),
    "log_target": case(
        lambda x, y: F.kl_div(x, y, "none", log_target=True), LOGITS, -CHANCES, only="paddle3"
    ),
    "composed": case(
        lambda *inputs: composed(*inputs), LOGITS, floats(4, 3, seed=1), LABELS, dynamic=()
    ),
    "ctc": case(
        lambda *inputs: [F.ctc_loss(*inputs, reduction="none"), F.ctc_loss(*inputs)],
        floats(5, 4, 4),
        np.int32([[1, 2, 2], [3, 1, 0], [1, 1, 1], [0, 0, 0]]),
        np.int64([5, 3, 4, 2]),
        np.int64([3, 2, 3, 0]),
        dynamic=[(0, 1), (0, 1), (0,), (0,)],
    ),
    "legacy": case(
        lambda x, p, label, marks: [
            raw_op("cross_entropy", {"X": p, "Label": label}, {"Y": "float32"}, ignore_index=1),
            raw_op("cross_entropy", {"X": p, "Label": p}, {"Y": "float32"}, soft_label=True),
            raw_op(
                "cross_entropy2",
                {"X": p, "Label": label},
                dict.fromkeys(("Y", "XShape", "MatchX"), "float32"),
            )[0],
            raw_op("hinge_loss", {"Logits": x, "Labels": marks}, {"Loss": "float32"}),
            raw_op(
                "sigmoid_cross_entropy_with_logits",
                {"X": x, "Label": label.astype("float32")},
                {"Out": "float32"},
                normalize=True,
                ignore_index=2,
            ),
        ],
        *(floats(4, 1), CHANCES, LABELS[:, None], np.float32([[0], [1], [1], [0]])),
        only="paddle2",
        oracle="saved",
    ),
}
