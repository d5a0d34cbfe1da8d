"""Trains the `digits` example and saves it beside this file. Needs Paddle 3 and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

import shutil
from pathlib import Path

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.jit import to_static
from paddle.static import InputSpec
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

FOLDER = Path(__file__).resolve().parent / "digits"
PIXELS = InputSpec([None, 64], "float32", "x")
BRIGHTEST = 16.0
EPOCHS = 60


class Digits(nn.Layer):
    """Takes 8x8 images as rows of 64 values from 0 to 16."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 16), nn.Tanh()
        )
        self.head = nn.Linear(16, 10)
        self.measured_accuracy = 0.0

    def logits(self, x: Tensor) -> Tensor:
        return self.head(self.trunk(x / BRIGHTEST))

    @to_static(input_spec=[PIXELS], full_graph=True)
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.softmax(self.logits(x))

    @to_static(input_spec=[PIXELS], full_graph=True)
    def embed(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(self.trunk(x / BRIGHTEST))

    @to_static(property=True, full_graph=True)
    def labels(self) -> list[str]:
        return [str(digit) for digit in range(10)]

    @to_static(property=True, full_graph=True)
    def image_size(self) -> list[int]:
        return [8, 8]

    @to_static(property=True, full_graph=True)
    def pixel_range(self) -> list[float]:
        return [0.0, BRIGHTEST]

    @to_static(property=True, full_graph=True)
    def test_accuracy(self) -> float:
        return self.measured_accuracy

    @to_static(property=True, full_graph=True)
    def data(self) -> str:
        return "Optical Recognition of Handwritten Digits, E. Alpaydin and C. Kaynak, CC BY 4.0"


def train(layer: Digits, images: np.ndarray, labels: np.ndarray) -> None:
    optimizer = paddle.optimizer.AdamW(3e-3, parameters=layer.parameters())
    random = np.random.default_rng(0)
    for _ in range(EPOCHS):
        for rows in np.array_split(random.permutation(len(images)), 24):
            logits = layer.logits(paddle.to_tensor(images[rows]))
            nn.functional.cross_entropy(logits, paddle.to_tensor(labels[rows])).backward()
            optimizer.step()
            optimizer.clear_grad()


def main() -> None:
    paddle.seed(0)
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images.astype("float32"), labels, test_size=0.2, random_state=0, stratify=labels
    )
    layer = Digits()
    train(layer, train_images, train_labels)
    layer.eval()
    guesses = layer.logits(paddle.to_tensor(test_images)).numpy().argmax(axis=1)
    layer.measured_accuracy = round(float((guesses == test_labels).mean()), 4)
    print(f"accuracy on {len(test_labels)} held-out images: {layer.measured_accuracy}")
    shutil.rmtree(FOLDER, ignore_errors=True)
    paddle.jit.save(layer, str(FOLDER / "model"), combine_params=True)


if __name__ == "__main__":
    main()
