"""Embedding and reranking follow a Hugging Face folder's settings. No server is needed for that."""

import numpy as np
import pytest
import safetensors.numpy

import jitserve
from jitserve.repository.scanning.scan import Root, scan
from jitserve.tasks.materials import Materials
from jitserve.tasks.registry import find_task
from jitserve_engines.formats import find_layer
from tests.onnx_models import adder
from tests.service.tasks.text_models import (
    CLS,
    POSITIONS,
    SEP,
    WIDTH,
    hub_folder,
    ids_of,
    modules,
    score_of,
    states_of,
    unit,
    vector_of,
    write,
)

TEXTS = ["cat", "dog mat tax law cat dog mat tax law", "", "Cat unknown", "tax " * 38, "mat"]
POOLING = "1_Pooling/config.json"
USAGE = "config_sentence_transformers.json"
MEAN = {"pooling_mode_mean_tokens": True}
WEIGHT = np.arange(3 * WIDTH, dtype="float32").reshape(3, WIDTH) / 20
DENSE = {
    "modules.json": modules("2_Dense"),
    POOLING: MEAN,
    "2_Dense/config.json": {"in_features": WIDTH, "out_features": 3},
    "2_Dense/model.safetensors": safetensors.numpy.save(
        {"linear.weight": WEIGHT, "linear.bias": np.ones(3, "float32")}
    ),
}


class Model:
    """A folder's task, with itself as the context."""

    def __init__(self, folder, files=None, batches=True, **options):
        self._forward = jitserve.load(hub_folder(folder, files, **options)).function("forward")
        self.found = find_task(
            Materials("m", folder, [self._forward], batched=["forward"] * batches)
        )
        self.shapes = []

    def __getattr__(self, name):
        assert self.found.refusal is None
        return lambda *given, **named: self.found.task.functions[name](*given, self, **named)

    def call_many(self, name, calls):
        self.shapes += [arrays[0].shape for arrays in calls]
        return [self._forward(*arrays) for arrays in calls]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("ranker"), outputs=["logits"])


@pytest.mark.parametrize(
    "options",
    [{}, {"file": "model.onnx"}, {"dtype": "int32"}, {"shape": (1, POSITIONS)}, {"batches": False}],
    ids=str,
)
def test_without_settings_a_vector_is_the_normalised_mean(tmp_path, options):
    assert_close(Model(tmp_path, **options).embed(TEXTS), list(map(vector_of, TEXTS)))


def test_texts_of_similar_length_share_short_runs(plain):
    plain.shapes.clear()
    plain.embed(["cat", "tax " * 30, "cat dog", *["law " * 5] * 20])
    assert plain.shapes == [(1, 32), (16, 8), (4, 8), (2, 4)]


def test_rows_that_may_depend_on_each_other_run_alone_and_unpadded(tmp_path):
    model = Model(tmp_path, batches=False)
    model.embed(["cat", "dog"])
    assert model.shapes == [(1, 3), (1, 3)]


def test_many_texts_keep_their_order(plain):
    texts = [TEXTS[n % 5] for n in range(800)]
    assert_close(plain.embed(texts), list(map(vector_of, texts)))


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda x: x[0]),
        ({"pooling_mode_lasttoken": True}, lambda x: x[-1]),
        ({"pooling_mode": "max"}, lambda x: x.max(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: x.sum(0) / np.sqrt(len(x))),
        (
            {"pooling_mode_weightedmean_tokens": True},
            lambda x: np.arange(1, len(x) + 1) @ x / sum(range(len(x) + 1)),
        ),
        ({**MEAN, "pooling_mode_cls_token": True}, lambda x: np.r_[x[0], x.mean(0)]),
    ],
)
def test_the_folder_chooses_the_pooling_and_whether_to_normalise(tmp_path, settings, pool):
    pooled = [pool(states_of(text)) for text in TEXTS]
    model = Model(tmp_path, {"modules.json": modules(), POOLING: settings})
    assert_close(model.embed(TEXTS), pooled)
    model = Model(tmp_path, {"modules.json": modules("2_Normalize")})
    assert_close(model.embed(TEXTS), list(map(unit, pooled)))


def test_a_dense_module_is_applied(tmp_path):
    expected = [np.tanh(WEIGHT @ states_of(text).mean(0) + 1) for text in TEXTS]
    assert_close(Model(tmp_path, DENSE).embed(TEXTS), expected)


def test_a_graph_that_pools_is_believed_unless_the_folder_has_settings(tmp_path):
    outputs = ["last_hidden_state", "sentence_embedding"]
    assert_close(Model(tmp_path, outputs=outputs).embed(["cat"]), [unit(states_of("cat")[0])])
    model = Model(tmp_path, {POOLING: MEAN}, outputs=outputs)
    assert_close(model.embed(["cat"]), [vector_of("cat")])


def test_prompts_come_before_the_text_and_may_be_left_out_of_the_pooling(tmp_path):
    usage = {"prompts": {"query": "query : ", "bare": ""}, "default_prompt_name": "query"}
    model = Model(tmp_path, {USAGE: usage})
    assert_close(model.embed(["cat"]), [vector_of("query : cat")])
    assert_close(model.embed(["cat"], prompt_name="bare"), [vector_of("cat")])
    with pytest.raises(jitserve.InputError, match=r"no prompt 'x'.* has: query, bare"):
        model.embed(["cat"], prompt_name="x")
    model = Model(tmp_path, {POOLING: {**MEAN, "include_prompt": False}})
    assert_close(model.embed(["cat"]), [unit(states_of("query : cat")[3:].mean(0))])


def test_a_long_text_is_refused_unless_truncation_is_asked_for(tmp_path):
    settings = b'\xef\xbb\xbf{"max_seq_length": 10,\r\n "do_lower_case": true}'
    model = Model(tmp_path, {"sentence_bert_config.json": settings})
    assert_close(model.embed(["Cat " * 8]), [vector_of("cat " * 8)])
    with pytest.raises(jitserve.InputError, match=r"text 1 is too long: it has 11 tokens.* is 10"):
        model.embed(["cat", "cat " * 9])
    assert_close(model.embed(["cat " * 8 + "dog"], truncate=True), [vector_of("cat " * 8)])


@pytest.mark.parametrize(
    ("files", "longest"),
    [
        ({"tokenizer_config.json": {"model_max_length": 20}}, 20),
        ({"tokenizer_config.json": {"model_max_length": 10**30}}, POSITIONS),
        ({"config.json": {"max_position_embeddings": 34, "model_type": "xlm-roberta"}}, 32),
        ({"config.json": {}}, 512),
    ],
)
def test_the_length_comes_from_the_settings_that_there_are(tmp_path, files, longest):
    assert [each.value for each in Model(tmp_path, files).found.task.attributes] == [longest]


def test_fewer_dimensions_are_normalised_again(plain):
    assert_close(plain.embed(["cat"], dimensions=3), [unit(vector_of("cat")[:3])])
    with pytest.raises(jitserve.InputError, match="vectors have 8"):
        plain.embed(["cat"], dimensions=9)


def test_token_ids_may_come_with_or_without_the_special_ones(plain):
    ids = ids_of("cat dog")
    result = plain.embed_with_usage([ids, [CLS, *ids, SEP], ids * 30], truncate=True)
    vectors = [np.frombuffer(each, "<f4") for each in result["vectors"]]
    assert_close(vectors, list(map(vector_of, ["cat dog", "cat dog", "cat dog " * 19])))
    assert result["tokens"] == 4 + 4 + POSITIONS


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([], "no texts"),
        (["cat"] * 2049, "may have 2,048"),
        ([" " * 1_000_001], "1,000,001 characters"),
        (["\ud800"], "surrogate"),
        ([[12]], "token 12, but this model's are 0 to 11"),
        ([[-1]], "token -1"),
    ],
)
def test_bad_texts_are_refused(plain, texts, message):
    with pytest.raises(jitserve.InputError, match=message):
        plain.embed_with_usage(texts)


@pytest.mark.parametrize(
    ("files", "options", "named"),
    [
        ({POOLING: {"pooling_mode_attention": True}}, {}, "pooling_mode_attention"),
        ({POOLING: {"pooling_mode": "median"}}, {}, "median"),
        ({POOLING: {}}, {}, "no pooling mode"),
        ({POOLING: b"{"}, {}, "not valid JSON"),
        ({"modules.json": modules()}, {}, f"{POOLING}, which is missing"),
        ({"modules.json": modules("2_LSTM"), POOLING: MEAN}, {}, "LSTM"),
        ({"modules.json": [*modules(), {"type": "my.Normalize"}], POOLING: MEAN}, {}, "my.Norm"),
        ({"modules.json": modules("../2_Dense")}, {}, "leaves the model's folder"),
        ({**DENSE, "2_Dense/model.safetensors": b"cut off"}, {}, "cannot be read"),
        ({**DENSE, "2_Dense/config.json": {"in_features": 8, "out_features": 4}}, {}, "not fit"),
        ({"tokenizer.json": b"{}"}, {}, "tokenizer.json cannot be read"),
        ({USAGE: {"default_prompt_name": "query"}}, {}, "not among its prompts"),
        ({}, {"more_inputs": ["task_id"]}, "task_id"),
        ({}, {"outputs": ["logits of 8 labels"]}, "one score for each pair"),
        ({}, {"outputs": ["logits of each token"]}, "a vector for each token"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, files, options, named):
    assert named in Model(tmp_path, files, **options).found.refusal


def test_reranking_gives_the_best_first(ranker):
    texts = TEXTS[:4]
    scores = [score_of("cat mat", text) for text in texts]
    ranked = ranker.rerank("cat mat", texts)
    assert [each["index"] for each in ranked] == list(np.argsort(scores)[::-1])
    assert_close([each["score"] for each in ranked], sorted(scores, reverse=True))
    assert ranker.rerank("cat mat", texts, top_k=2) == ranked[:2]


def test_a_long_pair_is_cut_only_when_asked(ranker):
    long = "dog " * 50
    with pytest.raises(jitserve.InputError, match="text 0 with the query is too long"):
        ranker.rerank("cat", [long])
    for asked, kept in (({"truncate": True}, 36), ({"max_text_tokens": 5}, 5)):
        (only,) = ranker.rerank("cat", [long], **asked)
        assert_close(only["score"], score_of("cat", "dog " * kept))


def test_a_hub_folder_is_one_model_whose_plain_variant_is_served(tmp_path):
    folder = hub_folder(tmp_path / "mini", {POOLING: MEAN, "model.safetensors": b""})
    adder(folder / "onnx", 1, "model_quantized.onnx")
    assert find_layer(folder).paths == (folder / "onnx/model.onnx",)
    assert find_layer(folder, "model_quantized").paths == (folder / "onnx/model_quantized.onnx",)
    for root in (folder, tmp_path):
        found = scan([Root(root)])
        assert list(found.models) == ["mini"] and not found.skipped


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ("tokenizer.json model.safetensors", "optimum-cli export onnx --model"),
        ("tokenizer.json model.safetensors.index.json", "optimum-cli export onnx --model"),
        ("tokenizer.json config.json", "no onnx/model.onnx. Download that"),
        ("inference.yml model.safetensors", "with Paddle's files"),
    ],
)
def test_a_hub_folder_without_a_graph_gets_one_line_that_says_what_to_do(tmp_path, files, advice):
    folder = write(tmp_path / "mini", dict.fromkeys(files.split(), b""))
    for root in (folder, tmp_path):
        assert advice in scan([Root(root)]).why_empty("mini")
