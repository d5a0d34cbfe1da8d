"""Models of images."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.op_cases.case import floats, ints, layer_case


def block(inputs, outputs, stride=1, dilation=1):
    conv = nn.Conv2D(inputs, outputs, 3, stride, dilation, dilation, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.LeakyReLU(0.1))


class Attention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x, bias=0.0):
        count, width = x.shape[1:]
        qkv = self.qkv(self.norm(x)).reshape([-1, count, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
        weights = F.softmax(qkv[0].matmul(qkv[1].transpose([0, 1, 3, 2])) * 0.5 + bias)
        return x + self.out((weights @ qkv[2]).transpose([0, 2, 1, 3]).reshape([-1, count, width]))


class Vit(nn.Layer):
    """Its table of positions is resized to the image."""

    def __init__(self):
        super().__init__()
        self.patches, self.attention = nn.Conv2D(3, 8, 4, 4), Attention()
        self.token = self.create_parameter([1, 1, 8])
        self.positions = self.create_parameter([1, 8, 3, 3])

    def forward(self, x):
        x = self.patches(x)
        x = x + F.interpolate(self.positions, paddle.shape(x)[2:], mode="bicubic")
        token = self.token.expand((paddle.shape(x)[0], -1, -1))
        x = paddle.concat((token, x.flatten(2).transpose((0, 2, 1))), axis=1)
        return self.attention(x)[:, 0]


class Swin(nn.Layer):
    """Shifted windows with their mask, on an image that is padded to fit, then patch merging."""

    def __init__(self):
        super().__init__()
        self.patches, self.attention, self.merge = (
            nn.Conv2D(3, 8, 2, 2),
            Attention(),
            nn.Linear(32, 4),
        )
        self.table = self.create_parameter([49, 2])
        self.register_buffer("index", paddle.to_tensor(ints(16, 16, low=0, high=49)))

    def windows(self, x):
        _, height, width, channels = x.shape
        x = x.reshape([-1, height // 4, 4, width // 4, 4, channels])
        return x.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 16, channels])

    def forward(self, x):
        x = self.patches(x)
        rows, _, h, w = x.shape
        below, right = (4 - h % 4) % 4, (4 - w % 4) % 4
        x = paddle.concat([x, paddle.zeros([rows, 8, below, w])], 2)
        x = paddle.concat([x, paddle.zeros([rows, 8, h + below, right])], 3).transpose([0, 2, 3, 1])
        height, width = h + below, w + right
        regions = paddle.zeros([1, height, width, 1])
        regions[:, -4:-2, :, :] = 1
        regions[:, -2:, :, :] = 2
        regions[:, :, -2:, :] = regions[:, :, -2:, :] + 3
        regions = self.windows(regions).squeeze(-1)
        mask = -100.0 * (regions.unsqueeze(1) != regions.unsqueeze(2)).astype("float32")
        bias = paddle.index_select(self.table, self.index.flatten()).reshape([16, 16, -1])
        bias = bias.transpose([2, 0, 1]).unsqueeze(0) + mask.tile([rows, 1, 1]).unsqueeze(1)
        x = self.attention(self.windows(paddle.roll(x, (-2, -2), (1, 2))), bias)
        x = x.reshape([-1, height // 4, width // 4, 4, 4, 8]).transpose([0, 1, 3, 2, 4, 5])
        x = paddle.roll(x.reshape([-1, height, width, 8]), (2, 2), (1, 2))[:, :h, :w, :]
        corners = [x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]]
        return self.merge(paddle.concat(corners, -1))


class Crnn(nn.Layer):
    """With both a CTC head and an attention head that feeds back its own choice."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            block(3, 8, 2), nn.MaxPool2D((2, 1)), nn.AdaptiveAvgPool2D((1, 6))
        )
        self.rnn, self.ctc = nn.LSTM(8, 4, 2, "bidirectional"), nn.Linear(8, 7)
        self.score, self.cell, self.head = nn.Linear(8, 1), nn.GRUCell(15, 8), nn.Linear(8, 7)

    def forward(self, x):
        x = self.rnn(self.body(x).squeeze(2).transpose([0, 2, 1]))[0]
        rows = paddle.shape(x)[0]
        hidden, previous = paddle.zeros([rows, 8]), paddle.zeros([rows], "int32")
        steps = paddle.zeros([rows, 4, 7])
        for step in range(paddle.to_tensor(4)):
            weights = F.softmax(self.score(paddle.tanh(x + hidden.unsqueeze(1))), 1)
            context = paddle.mm(weights.transpose([0, 2, 1]), x).squeeze(1)
            hidden = self.cell(paddle.concat([context, F.one_hot(previous, 7)], 1), hidden)[0]
            steps[:, step, :] = self.head(hidden)
            previous = self.head(hidden).argmax(1, dtype="int32")
        return F.softmax(self.ctc(x), 2), steps


class Yolo(nn.Layer):
    """An anchor-free head with distribution boxes, a grid made at run time, and suppression."""

    def __init__(self):
        super().__init__()
        self.stages = nn.LayerList([block(12, 8, 2), block(8, 8, 2)])
        self.head = nn.Conv2D(8, 19, 1)

    def forward(self, x, scale):
        x = paddle.concat([x[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)
        boxes, scores = [], []
        for stride, stage in ((4, self.stages[0]), (8, self.stages[1])):
            x = stage(x)
            _, _, h, w = x.shape
            ys, xs = paddle.meshgrid(paddle.arange(end=h) + 0.5, paddle.arange(end=w) + 0.5)
            points = paddle.stack([xs, ys], -1).astype("float32").reshape([-1, 2])
            sides, classes = paddle.split(self.head(x), [16, 3], 1)
            sides = F.softmax(sides.reshape([-1, 4, 4, h * w]).transpose([0, 3, 1, 2]))
            before, after = paddle.split(sides @ paddle.linspace(0, 3, 4), 2, -1)
            boxes.append(paddle.concat([points - before, points + after], -1) * stride)
            scores.append(F.sigmoid(classes).reshape([-1, 3, h * w]))
        boxes = paddle.concat(boxes, 1) / scale.tile([1, 2]).unsqueeze(1)
        scores = paddle.concat(scores, -1)
        kept = paddle.vision.ops.nms(boxes[0], 0.5)
        found = paddle.vision.ops.matrix_nms(boxes, scores, 0.3, 0.3, 20, 10, background_label=-1)
        return boxes, paddle.gather(scores[0], kept, 1), found[0], found[1]


class CenterNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.offsets = block(3, 8, 2), nn.Conv2D(8, 27, 3, padding=1)
        self.deform = paddle.vision.ops.DeformConv2D(8, 5, 3, padding=1)

    def forward(self, x):
        x = self.body(x)
        offsets, mask = paddle.split(self.offsets(x), [18, 9], 1)
        heat, sizes = paddle.split(self.deform(x, offsets, F.sigmoid(mask)), [3, 2], 1)
        heat = F.sigmoid(heat)
        heat = heat * (F.max_pool2d(heat, 3, 1, 1) == heat).astype("float32")
        rows, _, h, w = heat.shape
        scores, places = paddle.topk(heat.reshape([rows, -1]), 4)
        cells = places % (h * w)
        batch = paddle.arange(rows).unsqueeze(-1).tile([1, 4])
        sizes = paddle.gather_nd(
            sizes.flatten(2).transpose([0, 2, 1]), paddle.stack([batch, cells], -1)
        )
        return scores, places // (h * w), cells // w, cells % w, sizes


class DeepLab(nn.Layer):
    def __init__(self):
        super().__init__()
        self.low, self.high = block(3, 4, 2), block(4, 8, 2)
        self.atrous = nn.LayerList(block(8, 4, dilation=rate) for rate in (1, 2, 3))
        self.pyramid = nn.LayerList(
            nn.Sequential(nn.AdaptiveAvgPool2D(size), nn.Conv2D(8, 4, 1)) for size in (1, 3)
        )
        self.up, self.head = nn.Conv2DTranspose(20, 4, 2, 2), nn.Conv2D(8, 3, 1)

    def forward(self, image):
        low = self.low(image)
        x = self.high(low)
        size = paddle.shape(x)[2:]
        parts = [branch(x) for branch in self.atrous]
        parts += [
            F.interpolate(b(x), size, mode="bilinear", align_corners=True) for b in self.pyramid
        ]
        x = self.up(paddle.concat(parts, 1))[:, :, : low.shape[2], : low.shape[3]]
        x = self.head(F.dropout2d(paddle.concat([x, low], 1), training=self.training))
        x = F.interpolate(x, paddle.shape(image)[2:], mode="bilinear")
        return F.softmax(x, 1), paddle.argmax(x, 1, dtype="int32")


class Generator(nn.Layer):
    """Style-modulated convolution, spectral norm, a spatial transformer and sub-pixel output."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Pad2D(1, "reflect"), nn.Conv2D(3, 4, 3), nn.InstanceNorm2D(4))
        self.style, self.theta = nn.Linear(4, 4), nn.Linear(4, 6)
        self.last = nn.utils.spectral_norm(nn.Conv2D(4, 12, 3, padding=1))

    def forward(self, image):
        x = F.relu(self.first(image))
        summary = x.mean([2, 3])
        x = x * self.style(summary)[:, :, None, None] / (x.var([2, 3], keepdim=True) + 1).sqrt()
        grid = F.affine_grid(self.theta(summary).reshape([-1, 2, 3]), paddle.shape(x))
        grid = grid.reshape([-1, x.shape[2], x.shape[3], 2])
        x = F.pixel_shuffle(self.last(F.grid_sample(x, grid)), 2)
        return ((paddle.tanh(x) + 1) * 127.5).clip(0, 255)


def sized(build, *further):
    first, second = (
        (floats(n, 3, h, w), *(floats(n, width, low=0.5) for width in further))
        for n, h, w in ((2, 16, 24), (3, 20, 28))
    )
    dynamic = [(0, 2, 3), *[(0,)] * len(further)]
    return layer_case(build, *first, more=(second,), dynamic=dynamic, rtol=1e-3, atol=1e-4)


CASES = {
    "vit": sized(Vit),
    "swin": sized(Swin),
    "crnn": sized(Crnn),
    "yolo": sized(Yolo, 2),
    "centernet": sized(CenterNet),
    "deeplab": sized(DeepLab),
    "generator": sized(Generator),
}
