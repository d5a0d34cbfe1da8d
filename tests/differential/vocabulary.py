"""The steps from which random layers are composed, as templates of Paddle code.

A step computes `y` from `x`, and is listed under the kind of `x` that it takes. In a template:

- `<<a|b>>` is one of several texts.
- Code between backticks is evaluated once and becomes a member of the layer.
- `{other}` is another tensor that broadcasts with `x`, and `{twin}` one of the same shape.
- `{axis}` and `{axis2}` are different axes of `x`, and `{order}` is a permutation of all.
- `{c}` and `{last}` are the sizes of the second and the last axis, which must be fixed.
- `{n}` is a small count, `{number}` a float and `{index}` a subscript.

A step that Paddle rejects for its operand is dropped, so templates need not always be valid.
"""

ACTIVATION = (
    "F.<<relu|relu|relu6|hardswish|hardswish|hardsigmoid|sigmoid|tanh|gelu|silu|swish|mish|elu"
    "|selu|celu|leaky_relu|softplus|softsign|hardtanh|log_sigmoid|tanhshrink|softshrink"
    "|hardshrink|thresholded_relu>>"
)
COMPARE = "<<==|!=|>|<|>=|<=>>"
KEEP = "keepdim=<<True|False>>"
BOOL = "<<True|False>>"
PER_CHANNEL = "`weights(<<[1]|[1]|[]|[1, {c}, 1, 1]|[{c}, 1, 1]|[1, 1, 1, 1]>>)`"
CONV = (
    "`nn.Conv2D({c}, <<{c}|{n}|8|12>>, <<1|1|3|3|2|(1, 3)|5>>, stride=<<1|1|1|2|(2, 1)>>, "
    "padding=<<0|1|1|2|'SAME'|'VALID'|[1, 0, 2, 1]>>, dilation=<<1|1|1|2>>, "
    "groups=<<1|1|1|2|{c}>>, bias_attr=<<None|False>>)`"
)
POINTWISE = "`nn.Conv2D({c}, {c}, 1)`"
RESIZE = (
    "mode=<<'nearest'|'nearest'|'bilinear'|'bilinear', align_corners=True"
    "|'bilinear', align_mode=1|'bicubic'|'bicubic', align_corners=True|'area'>>"
)
RNN = "direction=<<'forward'|'bidirect'>>, num_layers=<<1|2>>"

ANY = [
    "y = x.transpose({order})",
    "y = x.unsqueeze(<<0|1|-1|{axis}|[1, -1]>>)",
    "y = x.unsqueeze({axis}).squeeze({axis})",
    "y = x.flatten(<<0|1|1|-2|0, 1|1, 2>>)",
    "y = x.reshape([<<0|x.shape[0]|paddle.shape(x)[0]>>, <<-1|-1, 1|2, -1|-1, {last}>>])",
    "y = x.reshape([-1, <<{last}|x.shape[-1]|2>>])",
    "y = x.reshape([-1, x.shape[-1]]).flip(1).reshape(<<x.shape|paddle.shape(x)>>)",
    "y = paddle.moveaxis(x, {axis}, {axis2})",
    "y = paddle.<<concat|stack>>([x, {twin}<<|, x>>], {axis})",
    "y = paddle.<<split|chunk>>(x, <<2|3>>, {axis})[<<0|1|-1>>]",
    "y = paddle.split(x, <<[1, -1]|[-1, 2]|[1, -1, 1]>>, {axis})[<<0|1>>]",
    "y = paddle.<<unbind|unstack>>(x, {axis})[<<0|-1>>]",
    "y = x.tile(<<[2]|[2, 1]|[1, 2, 1]|[x.shape[0]]>>)",
    "y = x.unsqueeze(1).expand([-1, <<2|x.shape[0]|x.shape[-1]>>, *[-1] * (x.ndim - 1)])",
    "y = x[..., :1].expand_as(x)",
    "y = paddle.broadcast_to(x[<<:1|..., -1:>>], paddle.shape(x))",
    "y = x.flip(<<{axis}|[{axis}, {axis2}]>>)",
    "y = x.roll(<<1|-2|5>><<|, {axis}|, {axis}>>)",
    "y = x[{index}]",
    "y = x[{index}]",
    "y = x[{index}]",
    "y = x[:, <<: x.shape[1] // 2 + 1|x.shape[1] - 1|x.shape[1] // 2 :|: x.shape[0]>>]",
    "y = x[<<|:, |..., >>paddle.to_tensor(<<[0, 0]|[-1, 0]|[[0], [1]]>>)]",
    "y = paddle.<<gather|index_select>>(x, paddle.to_tensor(<<[0]|[1, 0, 1]>>), {axis})",
    "y = paddle.gather(x, paddle.arange(0, x.shape[{axis}], 2), {axis})",
    "y = paddle.strided_slice(x, [{axis}], [<<0|1|-1>>], [<<100|-1|-100>>], [<<1|2|-1>>])",
    "y = paddle.repeat_interleave(x, 2, {axis})",
    "y = paddle.<<tril|triu>>(x, <<0|1|-1>>)",
    "y = paddle.diagonal(x, <<0|1|-1>>, {axis}, {axis2})",
    "y = x.astype(<<'float32'|'float32'|'float32'|'float64'|'int32'|'int64'|'bool'>>)",
    "y = x.clone()\ny[{index}] = <<0|1>>",
    "y = x.clone()\ny[{index}] = {twin}[{index}]",
    "y = paddle.zeros_like(x)\ny[<<1:|:, 1:|..., :-1>>] = x[<<:1|:, :1|..., 1:>>]",
]

POSITIONS = [
    f"y = paddle.argsort(x, {{axis}}, descending={BOOL})",
    f"y = paddle.topk(x, <<1|2|3>>, {{axis}}, largest={BOOL})[1]",
    "y = paddle.<<kthvalue(x, 2, |mode(x, >>{axis}, keepdim=True)[1]",
]
"""Where `x` has equal entries along `{axis}`, these have several valid answers."""

NUMBERS = [
    "y = x <<+|-|*>> {other}",
    "y = {other} <<+|-|*>> x",
    "y = paddle.<<maximum|minimum|fmax|fmin>>(x, {other})",
    "y = x <<+|-|*|/|//|%>> <<2|3|-3|x.shape[-1]>>",
    f"y = x {COMPARE} <<{{other}}|0|1>>",
    "y = x.<<sum|max|min|prod|amax|amin>>("
    f"<<{{axis}}|{{axis}}|[{{axis}}, {{axis2}}]|None>>, {KEEP})",
    f"y = x.<<argmax|argmin>>(<<{{axis}}|-1>>, {KEEP})",
    "y = x.cumsum(<<{axis}|{axis}|None>>)",
    "y = paddle.<<abs|sign|neg|square>>(x)",
    "y = x.clip(<<-1, 1|0|None, 2|0, 6>>)",
    "y = paddle.where(x > {other}, x, <<-x|paddle.zeros_like(x)|{twin}>>)",
    f"y = paddle.sort(x, {{axis}}, descending={BOOL})",
    f"y = paddle.topk(x, <<1|2>>, {{axis}}, largest={BOOL})[0]",
    *POSITIONS,
    "y = paddle.take_along_axis(x, x.argsort({axis}), {axis})",
    "y = paddle.take_along_axis(x, x.argmax({axis}, keepdim=True), {axis})",
    "y = paddle.put_along_axis(x, x.argmin({axis}, keepdim=True), 2, {axis}<<|, 'add'|, 'mul'>>)",
    "y = paddle.<<masked_select(x, x >= x.min())|masked_select(x, x > 0)|nonzero(x > 0)>>",
    "y = x[x > 0].sum() + x",
    "y = x.clone()\ny[<<y < 0|{twin} >= 1>>] = 1",
    "y = paddle.masked_fill(x, {twin} > 0, <<0|-9>>)",
    "y = paddle.diff(x, axis={axis})",
    "y = x + paddle.arange(x.shape[-1]).astype(x.dtype)",
    "y = x * paddle.<<ones|zeros>>([x.shape[-1]], x.dtype) + paddle.full_like(x, 2)",
    "y = paddle.scatter(x, paddle.to_tensor([0]), x[-1:] * 2, overwrite=<<True|False>>)",
    "y = paddle.gather_nd(x, paddle.to_tensor(<<[[0]]|[[0, 1], [0, 0]]>>))",
    "y = paddle.index_add(x, paddle.to_tensor([0, 0]), 1, x[:, :2])",
]

FLOATS = [
    f"y = {ACTIVATION}(x)",
    f"y = {ACTIVATION}(x)",
    "y = paddle.<<exp|sin|cos|tanh|erf|atan|sinh|asinh|expm1|floor|ceil|round|trunc|frac>>(x)",
    "y = paddle.<<log|sqrt|rsqrt|log1p|log2|log10|reciprocal|lgamma>>(x.abs() + 0.5)",
    "y = x <<*|/|+|->> {number}<<| + 1.5| - 0.25| * 3.0>>",
    "y = <<{number} - x|{number} / (x.abs() + 1)|x**2|x**3|x.abs() ** 0.5|2.0**x|-x>>",
    f"y = paddle.scale(x, {{number}}, <<0.0|0.5>>, bias_after_scale={BOOL})",
    "y = x / ({other}.abs() + 0.5)",
    "y = paddle.<<atan2|remainder|logaddexp|heaviside>>(x, {other})",
    "y = paddle.<<heaviside|remainder|maximum>>({other}, x)",
    "y = paddle.lerp(x, {twin}, 0.3)",
    "y = x * <<F.relu6(x + 3) / 6|(x + 3).clip(0, 6) / 6|F.hardsigmoid(x)|F.sigmoid(1.702 * x)>>",
    "y = x * <<F.relu6(x + 3) / 5|(x + 2).clip(0, 6) / 6|F.hardsigmoid(x, 0.2, 0.5)>>",
    "y = 0.5 * x * (1 + paddle.erf(x / <<1.4142135623730951|1.5>>))",
    "y = 0.5 * x * (1 + paddle.tanh(0.7978845608 * (x + <<0.044715|0.05>> * x**3)))",
    "y = F.<<softmax|log_softmax>>(x, <<{axis}|-1>>)",
    f"y = x.<<mean|mean|logsumexp|var|std>>(<<{{axis}}|[{{axis}}, {{axis2}}]|None>>, {KEEP})",
    f"y = paddle.linalg.norm(x, <<1|2|3|float('inf')>>, {{axis}}, {KEEP})",
    "y = x - x.<<mean|max>>({axis}, keepdim=True)",
    "d = x - x.mean({axis}, keepdim=True)\n"
    "y = d / paddle.sqrt((<<d * d|d**2|d.square()>>).mean({axis}, keepdim=True) + 1e-3)",
    "d = x - x.mean({axis}, keepdim=True)\n"
    "y = d / paddle.sqrt((d**2).mean(<<{axis}|-1>>, keepdim=True) + 1e-3) * `weights([{last}])`",
    "y = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3)",
    "y = F.normalize(x, axis={axis})",
    "y = F.cosine_similarity(x, {twin}, axis={axis})",
    "y = paddle.<<cumprod(x, {axis})|logcumsumexp(x, {axis})|median(x, {axis})>>",
    *POSITIONS,
    "y = `nn.Linear({last}, <<{n}|{last}|8>>, bias_attr=<<None|False>>)`(x)",
    f"y = {ACTIVATION}(`nn.Linear({{last}}, 8)`(x * {{number}} + 0.5) * `weights(<<[8]|[1]>>)`)",
    "y = `nn.Linear(6, {last})`(`nn.Linear({last}, 6)`(x) + `weights([6])`) + x",
    "y = `nn.LayerNorm({last}, epsilon=1e-3)`(x<<| + {twin}>>)",
    "y = paddle.matmul(x, {twin}, <<transpose_y=True|transpose_x=True>>) * <<1.0|0.25>>",
    "y = x @ `weights(<<[{last}]|[{last}, {n}]|[1, {last}, 2]>>)`",
    "y = paddle.einsum(<<'...i,...i->...'|'...i,...j->...ij'|'b...,b...->b'>>, x, {twin})",
    "y = F.dropout(x, 0.3, training=False, mode=<<'upscale_in_train'|'downscale_in_infer'>>)",
    "y = `nn.PReLU(<<1|{c}>>)`(x)",
    "y = F.glu(x, {axis})",
    "y = F.pad(x, [<<0, 0|1, 0>>] + [<<1, 2|0, 1>>] * (x.ndim - 1), value={number})",
    "y = paddle.fft.rfft(x, axis={axis}).<<abs|real|imag>>()",
    "if x.<<sum()|mean()|max()>> > <<0|0.5|{twin}.mean()>>:\n"
    f"    y = {ACTIVATION}(x) + 1\nelse:\n    y = <<x|x * 2|x - {{other}}|{{twin}}>>",
    "y = x * 2\nif x.shape[<<0|-1|1>>] > <<2|4>>:\n    y = <<y + {twin}|y.flip(-1)|y[:, :1]>>",
    "y = x\nfor i in range(paddle.shape(x)[<<0|1|-1>>]):\n"
    "    y = paddle.tanh(<<y + x|y * 0.5 + i|`nn.Linear({last}, {last})`(y)>>)",
    "y = x\nwhile y.abs().<<max|mean>>() > 0.4:\n    y = y * 0.5",
    "y = x\nfor i in range(paddle.shape(x)[-1]):\n"
    "    if y.mean() > 0.3:\n        <<break|y = y - 0.4>>\n    y = y + 0.25",
    "parts = []\nfor i in range(paddle.shape(x)[1]):\n"
    "    parts.append(<<x[:, i] * 2|x[:, : i + 1].sum(1)>>)\ny = paddle.<<stack|concat>>(parts, 1)",
    "y = paddle.zeros_like(x)\nfor i in range(paddle.shape(x)[1]):\n"
    "    y[:, i] = x[:, i] + y[:, 0]",
]

IMAGES = [
    f"y = {CONV}(x)",
    f"y = {ACTIVATION}(`nn.BatchNorm2D({{c}})`({POINTWISE}(x)))",
    f"y = {CONV}(x * {PER_CHANNEL} <<+|->> {PER_CHANNEL})",
    f"y = {CONV}(<<x * {{number}}|x + {{number}}|F.hardswish(x) * 1.5 + 0.5|F.relu(x) * -2.0>>)",
    f"y = {CONV}(`nn.BatchNorm2D({{c}})`(x))",
    f"y = {ACTIVATION}({CONV}(x) * `weights([1])` + `weights([1])`) * `weights([1])` + 0.3",
    f"y = `nn.Conv2D({{c}}, {{c}}, 3, padding=1, groups=<<1|{{c}}>>)`(x) * {PER_CHANNEL} + x",
    f"y = x <<*|+|-|/>> {PER_CHANNEL}",
    f"y = {PER_CHANNEL} <<*|+|->> x",
    f"y = x * F.<<hardsigmoid|sigmoid>>({POINTWISE}(F.adaptive_avg_pool2d(x, 1)))<<| + x>>",
    f"y = {CONV}(x * F.hardsigmoid({POINTWISE}(x.mean([2, 3], keepdim=True))))",
    "y = `nn.Conv2DTranspose({c}, <<{c}|{n}>>, <<2|2|3|4>>, stride=<<2|2|1>>, padding=<<0|0|1>>, "
    "groups=<<1|1|{c}>>)`(x)",
    "y = `nn.Conv2DTranspose(4, {n}, 2, 2)`(F.relu(`nn.BatchNorm2D(4)`("
    "`nn.Conv2DTranspose({c}, 4, 2, 2)`(x))))",
    "y = `nn.Conv2D({last}, {n}, 3, padding=1, data_format='NHWC')`(x)",
    "y = `nn.<<BatchNorm2D(|BatchNorm(|InstanceNorm2D(|GroupNorm(1, |GroupNorm(2, >>{c})`(x)",
    "y = F.local_response_norm(x, <<2|3>>)",
    f"y = F.max_pool2d(x<<| * -1.5| * 2 + 1>>, <<2|3>>, <<1|2>>, <<0|1|'SAME'>>, ceil_mode={BOOL})",
    f"y = F.avg_pool2d(x<<| * 2 + 1>>, <<2|3|(3, 2)>>, <<1|2>>, <<0|1>>, {BOOL}, {BOOL})",
    "y = F.adaptive_<<avg|max>>_pool2d(x, <<1|2|(3, 2)|(1, 4)>>)",
    f"y = F.interpolate(x, <<scale_factor=2|scale_factor=1.5|scale_factor=0.5|[5, 7]>>, {RESIZE})",
    f"y = x + F.interpolate(F.avg_pool2d(x, 2), <<x.shape[2:]|paddle.shape(x)[2:]>>, {RESIZE})",
    "y = `nn.Conv2D({c}, {n}, <<3, padding=1|1|3>>)`(F.interpolate(x, scale_factor=<<2|3>>))",
    "small = x[:, :, ::2, ::2]\ny = `nn.Conv2D(2 * {c}, 4, <<3, padding=1|1>>)`(paddle.concat(["
    "F.interpolate(small, scale_factor=4), F.interpolate(small * 2, scale_factor=4)], 1))",
    "y = F.pad(x, <<[1, 1, 1, 1]|[0, 2, 1, 0]>>, <<'constant'|'reflect'|'replicate'|'circular'>>)",
    f"y = {CONV}(F.pad(x, [1, 0, 1, 0], value=<<0.0|1.0>>))",
    "y = F.<<pixel_shuffle|pixel_unshuffle|channel_shuffle|maxout|unfold>>(x, 2)",
    "y = x.flatten(2).transpose([0, 2, 1])",
    "n, c, h, w = x.shape\ny = x.reshape([n, 2, c // 2, h, w]).transpose([0, 2, 1, 3, 4])"
    ".reshape([<<n|-1>>, c, h, w])",
    "y = F.grid_sample(x, paddle.tanh(x[:, :2]).transpose([0, 2, 3, 1]) * 1.2, "
    f"padding_mode=<<'zeros'|'border'|'reflection'>>, align_corners={BOOL})",
    "y = `nn.Conv3D(1, 2, <<1|2|3>>, padding=1)`(x.unsqueeze(1)).mean(2)",
]

SEQUENCES = [
    f"y = `nn.<<LSTM|GRU|SimpleRNN>>({{last}}, {{n}}, {RNN}, "
    "time_major=<<False|False|True>>)`(x)[0]",
    f"y = `nn.GRU({{last}}, 4, {RNN})`(x)[1].transpose([1, 0, 2])",
    f"y = `nn.LSTM({{last}}, 4, {RNN})`(x)[1][<<0|1>>][-1]",
    "lengths = (x[:, :, 0] > 0).astype('int64').sum(1).clip(1)\n"
    f"y = `nn.<<LSTM|GRU>>({{last}}, 4, {RNN})`(x, sequence_length=lengths)[0]",
    f"y = `nn.RNN(nn.<<GRUCell|LSTMCell|SimpleRNNCell>>({{last}}, 4), is_reverse={BOOL})`(x)[0]",
    "y = `nn.MultiHeadAttention({last}, <<1|2>>)`(x, {twin}, {twin})",
    "mask = paddle.<<tril|triu>>(paddle.ones([x.shape[1], x.shape[1]]))\n"
    "y = `nn.MultiHeadAttention({last}, 2)`(x, attn_mask=<<mask > 0|(mask - 1) * 1e4>>)",
    "y = `nn.TransformerEncoderLayer({last}, 2, 8, activation='gelu', "
    f"normalize_before={BOOL})`(x)",
    "y = F.softmax(x @ x.transpose([0, 2, 1]) / <<2.0|x.shape[-1] ** 0.5>>) @ {twin}",
    "y = `nn.Conv1D({last}, {n}, <<1|2|3>>, padding=<<0|1|'SAME'>>, data_format='NLC')`(x)",
    "y = `nn.BatchNorm1D(4)`(`nn.Conv1D<<|Transpose>>({c}, 4, 3, <<1|2>>, padding=1)`(x))",
    "y = F.<<max_pool1d|avg_pool1d|adaptive_avg_pool1d|adaptive_max_pool1d>>(x, 2)",
    "y = F.interpolate(x, scale_factor=2, mode='linear', data_format='NCW')",
    "y = x + `nn.Embedding(64, {last})`(paddle.arange(x.shape[1]))",
    "y = x.unsqueeze(<<1|2>>)",
]

INTEGERS = [
    "y = `nn.Embedding(8, <<4|6>>, padding_idx=<<None|0|-1>>)`(x.abs() % 8)",
    "y = `nn.Embedding(8, 4)`(x.clip(0, 7))",
    "y = F.one_hot(x.clip(0, 3), 4)",
    "y = x <<//|%>> ({other}.abs() + 1)",
    "y = paddle.bitwise_<<and|or|xor>>(x, {other})",
    "y = F.sequence_mask(x.clip(1, 5), <<None|6>>)",
    "y = x.astype('float32') * {number}",
]

BOOLEANS = [
    "y = paddle.logical_<<and|or|xor>>(x, {other})",
    "y = <<~x|paddle.logical_not(x)>>",
    f"y = x.<<any|all|sum>>(<<{{axis}}|None>>, {KEEP})",
    "y = x.astype(<<'float32'|'float32'|'int64'>>)",
    "y = paddle.where(x, paddle.full(paddle.shape(x), {number}), paddle.zeros([1]))",
]
