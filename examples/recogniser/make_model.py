"""Saves a small recogniser of U2++'s form with random weights, and Paddle's answers to a recording.

Run it with Paddle 3, in this folder. It differs from U2++ in putting the rows first in its caches,
so that the steps of different callers can batch, and in returning the next offset.
"""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.jit import to_static
from paddle.static import InputSpec

FEATURES, WIDTH, HEADS, BLOCKS, KERNEL, TOKENS = 80, 64, 4, 3, 15, 32
HEAD = WIDTH // HEADS
CHUNK, LEFT_FRAMES, SUBSAMPLING, RIGHT_CONTEXT = 16, 128, 4, 6
CHUNKS = 11  # The cache grows for eight of them, and then slides.


class Block(nn.Layer):
    """A conformer block: attention and a causal convolution, each with its cache."""

    def __init__(self):
        super().__init__()
        self.norms = nn.LayerList(nn.LayerNorm(WIDTH) for _ in range(4))
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.gate = nn.Conv1D(WIDTH, 2 * WIDTH, 1)
        self.depthwise = nn.Conv1D(WIDTH, WIDTH, KERNEL, groups=WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Swish(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x, att_cache, cnn_cache):
        qkv = self.qkv(self.norms[0](x)).reshape([0, 0, HEADS, 3 * HEAD]).transpose([0, 2, 1, 3])
        query, pairs = qkv[..., :HEAD], paddle.concat([att_cache, qkv[..., HEAD:]], 2)
        weights = F.softmax(paddle.matmul(query, pairs[..., :HEAD], transpose_y=True) / HEAD**0.5)
        attended = paddle.matmul(weights, pairs[..., HEAD:]).transpose([0, 2, 1, 3])
        x = x + self.merge(attended.reshape([0, 0, WIDTH]))
        frames = paddle.concat([cnn_cache, self.norms[1](x).transpose([0, 2, 1])], 2)
        x = x + F.swish(self.depthwise(F.glu(self.gate(frames), 1))).transpose([0, 2, 1])
        x = self.norms[3](x + self.feed(self.norms[2](x)))
        return x, pairs[:, :, -LEFT_FRAMES:], frames[:, :, 1 - KERNEL :]


class Recogniser(nn.Layer):
    def __init__(self):
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2D(1, 8, 3, 2), nn.ReLU(), nn.Conv2D(8, 8, 3, 2), nn.ReLU()
        )
        self.project = nn.Linear(8 * 19, WIDTH)
        self.blocks = nn.LayerList(Block() for _ in range(BLOCKS))
        self.ctc = nn.Linear(WIDTH, TOKENS)
        self.words, self.decide = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, TOKENS)

    @to_static(
        full_graph=True,
        input_spec=[
            InputSpec([None, None, FEATURES], "float32", "xs"),
            InputSpec([None, 1], "int64", "offset"),
            InputSpec([None, BLOCKS, HEADS, None, 2 * HEAD], "float32", "att_cache"),
            InputSpec([None, BLOCKS, WIDTH, KERNEL - 1], "float32", "cnn_cache"),
        ],
    )
    def forward_encoder_chunk(self, xs, offset, att_cache, cnn_cache):
        x = self.subsample(xs.unsqueeze(1)).transpose([0, 2, 1, 3])
        x = self.project(x.reshape([0, 0, 8 * 19]))
        places = offset + paddle.cumsum(paddle.ones_like(x[:, :, 0], "int64"), 1)
        rates = paddle.exp(paddle.arange(WIDTH, dtype="float32") * -0.15)
        x = x + paddle.sin(places.astype("float32").unsqueeze(2) * rates)
        att_caches, cnn_caches = [], []
        for number, block in enumerate(self.blocks):
            x, att, cnn = block(x, att_cache[:, number], cnn_cache[:, number])
            att_caches.append(att)
            cnn_caches.append(cnn)
        return x, places[:, -1:], paddle.stack(att_caches, 1), paddle.stack(cnn_caches, 1)

    @to_static(full_graph=True, input_spec=[InputSpec([None, None, WIDTH], "float32", "xs")])
    def ctc_activation(self, xs):
        return F.log_softmax(self.ctc(xs))

    @to_static(
        full_graph=True,
        input_spec=[
            InputSpec([None, None], "int64", "hyps"),
            InputSpec([None, None, WIDTH], "float32", "encoder_out"),
        ],
    )
    def forward_attention_decoder(self, hyps, encoder_out):
        x = self.words(hyps)
        weights = F.softmax(paddle.matmul(x, encoder_out, transpose_y=True) / WIDTH**0.5)
        return F.log_softmax(self.decide(x + paddle.matmul(weights, encoder_out)))

    @to_static(full_graph=True, property=True)
    def chunk_size(self):
        return CHUNK

    @to_static(full_graph=True, property=True)
    def subsampling_rate(self):
        return SUBSAMPLING

    @to_static(full_graph=True, property=True)
    def right_context(self):
        return RIGHT_CONTEXT


def answers(model, features):
    """Paddle's, chunk by chunk, with the caches carried by hand."""
    state = [
        paddle.zeros([1, 1], "int64"),
        paddle.zeros([1, BLOCKS, HEADS, 0, 2 * HEAD]),
        paddle.zeros([1, BLOCKS, WIDTH, KERNEL - 1]),
    ]
    stride, encoded = CHUNK * SUBSAMPLING, []
    window = stride - SUBSAMPLING + RIGHT_CONTEXT + 1
    for start in range(0, CHUNKS * stride, stride):
        chunk = paddle.to_tensor(features[None, start : start + window].astype("float32"))
        frames, *state = model.forward_encoder_chunk(chunk, *state)
        encoded.append(frames)
    encoded = paddle.concat(encoded, 1)
    hyps = paddle.arange(8).unsqueeze(0)
    return {
        "ctc": model.ctc_activation(encoded).numpy(),
        "decoder": model.forward_attention_decoder(hyps, encoded).numpy(),
    }


def main():
    paddle.seed(0)
    model = Recogniser()
    model.eval()
    shape = CHUNKS * CHUNK * SUBSAMPLING + 3, FEATURES
    features = np.random.default_rng(0).integers(-3, 4, shape, "int8")
    paddle.jit.enable_to_static(False)
    np.savez_compressed("recording.npz", features=features, **answers(model, features))
    paddle.jit.enable_to_static(True)
    paddle.jit.save(model, "./model", combine_params=True, skip_forward=True)


if __name__ == "__main__":
    main()
