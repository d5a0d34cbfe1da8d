"""The workloads as most people would serve them: FastAPI, pydantic and onnxruntime."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
sessions = {
    path.parent.name: onnxruntime.InferenceSession(path, options)
    for path in Path(os.environ["RACE_MODELS"]).glob("*/model.onnx")
}


class Tensor(BaseModel):
    name: str
    shape: list[int]
    datatype: str
    data: list[float]


class Request(BaseModel):
    inputs: list[Tensor]


class Reply(BaseModel):
    model_name: str
    outputs: list[Tensor]


# A coroutine is FastAPI's faster form for a model this small: a plain function hops to a thread.
@app.post("/v2/models/{model}/infer")
async def infer(model: str, request: Request) -> Reply:
    feed = {each.name: np.array(each.data, "f4").reshape(each.shape) for each in request.inputs}
    (y,) = sessions[model].run(None, feed)
    output = Tensor(name="y", shape=y.shape, datatype="FP32", data=y.ravel().tolist())
    return Reply(model_name=model, outputs=[output])
