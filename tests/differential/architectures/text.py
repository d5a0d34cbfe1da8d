"""Models of text, speech and tables."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.op_cases.case import floats, ints, layer_case


class Ernie(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 16, padding_idx=0)
        self.positions, self.kinds = nn.Embedding(32, 16), nn.Embedding(2, 16)
        self.norm = nn.LayerNorm(16, epsilon=1e-12)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32, 0.1, "gelu"), 2)
        self.pooler, self.spans = nn.Linear(16, 16), nn.Linear(16, 2)

    def forward(self, ids, kinds):
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, axis=[1, 2])
        ones = paddle.ones_like(ids, dtype="int64")
        positions = paddle.cumsum(ones, axis=-1) - ones
        x = self.norm(self.words(ids) + self.positions(positions) + self.kinds(kinds))
        x = self.encoder(x, mask)
        start, end = paddle.unstack(self.spans(x).transpose([2, 0, 1]), axis=0)
        kept = (ids != 0).astype("float32").unsqueeze(-1)
        mean = (x * kept).sum(1) / kept.sum(1).clip(min=1e-9)
        return paddle.tanh(self.pooler(x[:, 0])), F.sigmoid(start), end, F.normalize(mean)


class Gpt(nn.Layer):
    """Greedy decoding with a growing cache, until every row has ended."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(20, 16), nn.Embedding(64, 16)
        self.qkv, self.out, self.norm = nn.Linear(16, 48), nn.Linear(16, 16), nn.LayerNorm(16)
        self.head = nn.Linear(16, 20)

    def step(self, ids, keys, values):
        past, length = paddle.shape(keys)[2], paddle.shape(ids)[1]
        x = self.words(ids) + self.positions(paddle.arange(length) + past.astype("int64"))
        mixed = self.qkv(self.norm(x)).reshape([0, 0, 2, 24]).transpose([0, 2, 1, 3])
        q, k, v = paddle.split(mixed, 3, axis=-1)
        keys, values = paddle.concat([keys, k], 2), paddle.concat([values, v], 2)
        total = paddle.shape(keys)[2]
        mask = paddle.triu(paddle.full([total, total], -1e4), 1)[past:]
        weights = F.softmax(paddle.matmul(q * 8**-0.5, keys, transpose_y=True) + mask)
        x = x + self.out((weights @ values).transpose([0, 2, 1, 3]).reshape([0, 0, 16]))
        return F.log_softmax(self.head(x[:, -1, :])), keys, values

    def forward(self, ids):
        rows = paddle.shape(ids)[0]
        start = paddle.zeros([rows, 2, 1, 8])
        logits, keys, values = self.step(ids, start, start)
        running = paddle.full([rows, 1], True, "bool")
        score = paddle.zeros([rows, 1])
        while paddle.shape(ids)[1] < 12:
            best, token = paddle.topk(logits, 1)
            token = paddle.where(running, token, paddle.full_like(token, 0))
            score = score + best * running.astype("float32")
            ids = paddle.concat([ids, token], 1)
            running = paddle.logical_and(running, token != 3)
            if not paddle.any(running):
                break
            logits, keys, values = self.step(token, keys, values)
        return ids, score


class Llama(nn.Layer):
    """Rotary positions, grouped keys, RMS norm and a gated feed-forward layer."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 16)
        self.q, self.kv, self.up = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 32)

    def rotate(self, x):
        steps = paddle.arange(x.shape[1], dtype="float32")
        angles = paddle.einsum("i,j->ij", steps, 1 / 100 ** (paddle.arange(0, 4, 2.0) / 4))
        angles = paddle.concat([angles, angles], -1)[None, :, None, :]
        turned = paddle.concat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)
        return x * angles.cos() + turned * angles.sin()

    def forward(self, ids, mask):
        x = self.words(ids)
        rows, length, _ = x.shape
        h = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q = self.rotate(self.q(h).reshape([rows, length, 4, 4]))
        k, v = self.kv(h).reshape([rows, length, 2, 2, 4]).unbind(2)
        k = self.rotate(k).unsqueeze(-2).tile([1, 1, 1, 2, 1]).reshape([rows, length, 4, 4])
        v = paddle.repeat_interleave(v, 2, axis=2)
        causal = paddle.tril(paddle.ones([length, length], dtype="bool"))
        allowed = mask[:, None, None, :].expand([rows, 1, length, length]).astype("bool") & causal
        bias = paddle.where(allowed, 0.0, -1e9).astype("float32")
        weights = F.softmax(paddle.einsum("bqhd,bkhd->bhqk", q, k) / 2 + bias)
        x = x + paddle.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)
        gate, up = paddle.chunk(self.up(x), 2, axis=-1)
        return paddle.matmul(F.silu(gate) * up, self.words.weight, transpose_y=True)


class Translator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.model = nn.Embedding(50, 8), nn.Transformer(8, 2, 1, 1, 16)

    def forward(self, source, target):
        mask = self.model.generate_square_subsequent_mask(paddle.shape(target)[1])
        return self.model(self.words(source), self.words(target), tgt_mask=mask)


class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.encoder = nn.Embedding(50, 8), nn.GRU(8, 8)
        self.cell, self.head = nn.GRUCell(8, 8), nn.Linear(8, 12)
        self.decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 3, self.words, self.head)

    def forward(self, ids):
        state = self.encoder(self.words(ids))[1][0]
        return nn.dynamic_decode(self.decoder, inits=state, max_step_num=5)[0]


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.rnn = nn.Embedding(50, 8), nn.LSTM(8, 6, 2, "bidirect")
        self.head, self.transitions = nn.Linear(12, 5), self.create_parameter([5, 5])

    def forward(self, ids):
        lengths = (ids != 0).astype("int64").sum(1)
        scores = self.head(self.rnn(self.words(ids), sequence_length=lengths)[0])
        return paddle.text.viterbi_decode(scores, self.transitions, lengths)


class Conformer(nn.Layer):
    """Subsampling, a mask from lengths, the relative shift and the convolution module."""

    def __init__(self):
        super().__init__()
        self.subsample, self.project = nn.Conv2D(1, 4, 3, 2), nn.Linear(12, 8)
        self.widen, self.depthwise = nn.Conv1D(8, 16, 1), nn.Conv1D(8, 8, 3, groups=8)
        self.norm = nn.BatchNorm1D(8)

    def forward(self, x, lengths):
        padded = paddle.arange(x.shape[1]).unsqueeze(0) >= lengths.unsqueeze(-1)
        padded = padded.unsqueeze(1).astype("int32")[:, :, :-2:2].astype("bool")
        x = F.relu(self.subsample(x.unsqueeze(1)))
        rows, channels, steps, bands = x.shape
        x = self.project(x.transpose([0, 2, 1, 3]).reshape([rows, steps, channels * bands]))
        scores = x @ x.transpose([0, 2, 1])
        shifted = paddle.concat([paddle.zeros([rows, steps, 1]), scores], -1)
        scores = scores + shifted.reshape([rows, steps + 1, steps])[:, 1:].reshape(
            [rows, -1, steps]
        )
        scores = paddle.where(padded, paddle.full_like(scores, -float("inf")), scores)
        x = (F.softmax(scores) @ x).transpose([0, 2, 1])
        x = F.pad(F.glu(self.widen(x), 1), [2, 0], data_format="NCL")
        return F.log_softmax(F.swish(self.norm(self.depthwise(x))), 1)


class Tcn(nn.Layer):
    def __init__(self):
        super().__init__()
        self.convs = nn.LayerList(
            nn.utils.weight_norm(nn.Conv1D(4, 4, 3, padding=2 * d, dilation=d)) for d in (1, 2, 4)
        )

    def forward(self, x):
        mean, spread = x.mean(1, keepdim=True), x.std(1, keepdim=True)
        x = ((x - mean) / spread).transpose([0, 2, 1])
        for n, conv in enumerate(self.convs):
            x = F.relu(x + conv(x)[:, :, : -(2 ** (n + 1))])
        return x[:, :, -1].unsqueeze(1) * spread + mean


class WideAndDeep(nn.Layer):
    """With a factorisation machine, a cross layer and a mixture of experts."""

    def __init__(self):
        super().__init__()
        self.table, self.wide = nn.Embedding(50, 4, padding_idx=0, sparse=True), nn.Linear(5, 1)
        self.cross, self.gate = nn.Linear(17, 1), nn.Linear(17, 3)
        self.experts = nn.LayerList(nn.Linear(17, 1) for _ in range(3))

    def forward(self, ids, dense):
        fields = [self.table(each).reshape([-1, 4]) for each in paddle.split(ids, 3, 1)]
        stacked = paddle.stack(fields, 1)
        pairs = 0.5 * (stacked.sum(1).square() - stacked.square().sum(1)).sum(1, keepdim=True)
        x = paddle.concat([*fields, paddle.log(dense.abs() + 1)], 1)
        x = x * self.cross(x) + x
        share, chosen = paddle.topk(F.softmax(self.gate(x)), 2)
        opinions = paddle.concat([expert(x) for expert in self.experts], 1)
        deep = (paddle.take_along_axis(opinions, chosen, 1) * share).sum(1, keepdim=True)
        click = F.sigmoid(paddle.add_n([self.wide(dense), pairs, deep]))
        return paddle.concat([1 - click, click], 1)


def tokens(rows, length):
    ids = ints(rows, length, low=1, high=20)
    ids[-1, -2:] = 0
    return ids


def sized(build, inputs, **options):
    """A case whose first two axes are dynamic, at two sizes."""
    options = {"dynamic": (0, 1), "rtol": 1e-3, "atol": 1e-4, **options}
    return layer_case(build, *inputs(2, 7), more=(inputs(3, 10),), **options)


CASES = {
    "ernie": sized(Ernie, lambda n, t: (tokens(n, t), tokens(n, t) % 2)),
    "gpt_greedy": sized(Gpt, lambda n, t: (tokens(n, t),)),
    "llama": sized(Llama, lambda n, t: (tokens(n, t), tokens(n, t).clip(0, 1))),
    "translator": sized(Translator, lambda n, t: (tokens(n, t), tokens(n, t - 3))),
    "beam_search": sized(BeamSearch, lambda n, t: (tokens(n, t),)),
    "tagger": sized(Tagger, lambda n, t: (tokens(n, t),)),
    "conformer": sized(Conformer, lambda n, t: (floats(n, t, 8), ints(n, low=3, high=t))),
    "tcn": sized(Tcn, lambda n, t: (floats(n, t, 4),)),
    "wide_and_deep": sized(WideAndDeep, lambda n, _: (tokens(n, 3), floats(n, 5)), dynamic=(0,)),
}
