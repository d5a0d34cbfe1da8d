"""Save one small network in each of Paddle's file layouts, with Paddle's outputs for it.

Run `python -m tests.data.formats.make_formats` with Paddle 2.6, and again with Paddle 3.
"""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.jit import to_static
from paddle.static import InputSpec

from tests.op_cases.case import DIALECT, floats
from tests.op_cases.saving import randomize, scrub, write_arrays
from tests.op_cases.store import write_archive

X = floats(3, 4)
SPEC = [InputSpec([None, 4], "float32", "x")]


class Network(nn.Layer):
    """Its two layers have equal shapes, so that a wrong binding would fit but answer wrongly."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.second(paddle.tanh(self.first(x)))


class WithSpare(Network):
    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(5, 7)


class Narrow(nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.weight = paddle.base.framework.EagerParamBase.from_tensor(
            paddle.to_tensor(floats(4, 4)).astype(dtype)
        )

    def forward(self, x):
        return x @ self.weight.astype("float32")


class Towers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.one, self.two, self.three = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)

    @to_static(input_spec=SPEC, full_graph=True)
    def left(self, x):
        return self.two(self.one(x))

    @to_static(input_spec=SPEC, full_graph=True)
    def right(self, x):
        return self.three(self.one(x))


class WithGain(Towers):
    @to_static(input_spec=SPEC, full_graph=True)
    def forward(self, x):
        return self.three(x)

    @to_static(property=True, full_graph=True)
    def gain(self):
        return 1.4


class WithEmbed(WithGain):
    @to_static(input_spec=SPEC, full_graph=True)
    def embed(self, x):
        return self.two(x)


def record(folder, layer, functions=("forward",)):
    layer.eval()
    paddle.jit.enable_to_static(False)
    for n, name in enumerate(functions):
        output = getattr(layer, name)(paddle.to_tensor(X))
        write_arrays(folder / f"case{n}.npz", [X], [output.numpy()])
    paddle.jit.enable_to_static(True)
    write_manifest(folder, functions)
    return layer


def write_manifest(folder, functions):
    cases = [{"function": name, "file": f"case{n}.npz"} for n, name in enumerate(functions)]
    (folder / "expected.json").write_text(json.dumps({"cases": cases}))


def jit_save(folder, layer, **options):
    paddle.jit.save(record(folder, layer), str(folder / "model"), SPEC, **options)


@contextlib.contextmanager
def static_network(folder):
    """Calls `save_inference_model`, then yields the executor and the program for more saving."""
    paddle.enable_static()
    main, startup = paddle.static.Program(), paddle.static.Program()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        with paddle.static.program_guard(main, startup):
            x = paddle.static.data("x", [None, 4])
            y = Network()(x)
            executor.run(startup)
        write_arrays(folder / "case0.npz", [X], executor.run(main, feed={"x": X}, fetch_list=[y]))
        write_manifest(folder, ["forward"])
        paddle.static.save_inference_model(str(folder / "model"), [x], [y], executor, program=main)
        if DIALECT == "paddle2":
            scrub(folder)
        yield executor, main
    paddle.disable_static()


def inference_model(folder):
    with static_network(folder):
        pass


def paddle1_files(folder):
    """`__model__` and one file for each parameter, one of them with sequence offsets."""
    with static_network(folder) as (executor, program):
        parameters = program.all_parameters()
        bias = paddle.static.global_scope().find_var(parameters[1].name).get_tensor()
        bias.set_lod([[0, 1, 4]])
        paddle.static.save_vars(executor, str(folder), program, vars=parameters)
    (folder / "model.pdiparams").unlink()
    (folder / "model.pdmodel").rename(folder / "__model__")


def without_forward(folder):
    layer = record(folder, randomize(Towers()), ["left", "right"])
    paddle.jit.save(layer, str(folder / "model"), skip_forward=True)


def three_combined(folder):
    """The prefix is relative, which makes Paddle 2 scatter the files over subfolders."""
    layer = record(folder, randomize(WithGain()), ["forward", "left", "right"])
    with contextlib.chdir(folder.parent):
        paddle.jit.save(layer, f"{folder.name}/my.net", combine_params=True)


def before_forward(folder):
    """Paddle 2 saves `forward` under the name `embed`, in a folder further down."""
    layer = record(folder, randomize(WithEmbed()), ["embed", "forward", "left", "right"])
    with contextlib.chdir(folder.parent.parent):
        paddle.jit.save(layer, f"models/{folder.name}/model", combine_params=True)


def checkpoint(folder):
    paddle.save({"weight": np.ones(2, "float32")}, str(folder / "model.pdparams"))


LAYOUTS = {
    "inference_model": inference_model,
    "without_forward": without_forward,
    "three_combined": three_combined,
    "spare_combined": lambda folder: jit_save(folder, randomize(WithSpare()), combine_params=True),
    "float16": lambda folder: jit_save(folder, Narrow("float16")),
    "bfloat16": lambda folder: jit_save(folder, Narrow("bfloat16")),
}
if DIALECT == "paddle2":
    LAYOUTS |= {"separate": paddle1_files, "checkpoint": checkpoint}
    LAYOUTS["before_forward"] = before_forward
else:
    LAYOUTS["separate"] = lambda f: jit_save(f, randomize(Network()), separate_parameters=True)


def saved_files(name, save):
    with tempfile.TemporaryDirectory() as root, paddle.utils.unique_name.guard():
        (folder := Path(root) / "models" / name).mkdir(parents=True)
        paddle.seed(0)
        save(folder)
        infos = {path.name: path.read_bytes() for path in folder.glob("*.info")}
        for place in {path.parent for path in folder.rglob("*.pdmodel")}:
            scrub(place)
        files = (path for path in folder.rglob("*") if path.is_file())
        # The archive has one level of folders, so `|` stands for a further one.
        return infos | {"|".join(p.relative_to(folder).parts): p.read_bytes() for p in files}


if __name__ == "__main__":
    layouts = {name: saved_files(name, save) for name, save in LAYOUTS.items()}
    write_archive(Path(__file__).parent / f"{DIALECT}.tar.xz", layouts)
