"""A repository with a small model for each of the console's views."""

from tests.onnx_models import adder
from tests.service.tasks.stand_ins import COLOURS, colour_classifier
from tests.service.tasks.test_vision_serving import colour_segmenter
from tests.service.tasks.text_models import hub_folder

MARKUP = "<img src=x onerror=alert(1)>"
ODD_NAME = "<b>it's 模型 #1 100%"

ROLLOUT = "shadow = 3\ntraffic = { 1 = 90, 2 = 10 }\nlabels = { stable = 1, canary = 2 }\n"

FUNCTIONS = f'''
import time
from collections.abc import Iterator
from typing import Literal

import jitserve


@jitserve.function
def echo(text: str, number: int, tone: Literal["soft", "loud"] = "soft", twice: bool = False):
    """{MARKUP}"""
    return {{"text": text, "number": number, "tone": tone, "twice": twice}}


@jitserve.function
def read(image: bytes, note: str = "none"):
    return [
        {{"text": "{MARKUP}", "score": 0.9, "box": [[1, 2], [20, 2], [20, 8], [1, 8]]}},
        {{"text": f"{{len(image)}} {{note}}", "score": 0.8, "box": [3, 10, 25, 18]}},
    ]


@jitserve.function
def table(image: bytes):
    html = '<table><tr><td colspan="2">{MARKUP}</td></tr><tr><td></td><td></td></tr></table>'
    return {{"html": html, "cells": [{{"box": [n, n, 9, 9]}} for n in range(3)]}}


@jitserve.function
def rank(texts: list[str]):
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    return [{{"index": index, "score": len(texts[index]) / 10}} for index in order]


@jitserve.function
def words(text: str, context: jitserve.Context) -> Iterator[str]:
    for word in text.split():
        while word == "wait" and context.seconds_left:
            time.sleep(0.05)
        if word == "fail":
            raise jitserve.InputError("it was told to fail.")
        yield word + " "
'''


def save_models(root):
    for version in (1, 2, 3):
        adder(root / "ranker" / str(version), 1)
    (root / "ranker" / "jitserve.toml").write_text(ROLLOUT)
    adder(root / ODD_NAME, 2)
    colour_classifier(root / "colours", COLOURS.replace("red", f'"{MARKUP}"'))
    colour_segmenter(root / "regions")
    hub_folder(root / "sentences")
    for name, file, text in (
        ("broken", "model.onnx", "no graph"),
        ("python", "functions.py", FUNCTIONS),
    ):
        (root / name).mkdir()
        (root / name / file).write_text(text)
    return root
