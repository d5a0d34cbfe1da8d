"""The messages of inference, health and reflection, as far as we read or write them.

They are in a pool of their own. Other packages put the same names into protobuf's default pool,
where a second definition fails at import.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from jitserve.wire.datatypes import Buffer
from jitserve.wire.grpc.schema import Schema
from jitserve_engines.errors import InputError


def _unary(*names: str) -> dict[str, tuple[str, str]]:
    return {name: (f"{name}Request", f"{name}Response") for name in names}


_MODEL = "string name = 1; string version = 2"
_TENSOR = "string name = 1; string datatype = 2; repeated int64 shape = 3"
_CONTENTS = f"{_TENSOR}; map InferParameter parameters = 4; InferTensorContents contents = 5"
_CALL = """string model_name = 1; string model_version = 2; string id = 3;
    map InferParameter parameters = 4"""
_PARAMETER = """oneof bool bool_param = 1; oneof int64 int64_param = 2;
    oneof string string_param = 3"""
_CHANGE = """string repository_name = 1; string model_name = 2;
    map ModelRepositoryParameter parameters = 3"""

INFERENCE = Schema(
    "inference",
    "GRPCInferenceService",
    _unary(
        *("ServerLive", "ServerReady", "ModelReady", "ServerMetadata", "ModelMetadata"),
        *("ModelInfer", "ModelConfig", "ModelStatistics"),
        *("RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload"),
    )
    | {"ModelStreamInfer": ("stream ModelInferRequest", "stream ModelStreamInferResponse")},
    {
        "ServerLiveRequest": "",
        "ServerLiveResponse": "bool live = 1",
        "ServerReadyRequest": "",
        "ServerReadyResponse": "bool ready = 1",
        "ModelReadyRequest": _MODEL,
        "ModelReadyResponse": "bool ready = 1",
        "ServerMetadataRequest": "",
        "ServerMetadataResponse": f"{_MODEL}; repeated string extensions = 3",
        "ModelMetadataRequest": _MODEL,
        "ModelMetadataResponse": """string name = 1; repeated string versions = 2;
            string platform = 3; repeated ModelMetadataResponse.TensorMetadata inputs = 4;
            repeated ModelMetadataResponse.TensorMetadata outputs = 5; map string properties = 6""",
        "ModelMetadataResponse.TensorMetadata": _TENSOR,
        "ModelInferRequest": f"""{_CALL}; repeated ModelInferRequest.InferInputTensor inputs = 5;
            repeated ModelInferRequest.InferRequestedOutputTensor outputs = 6;
            repeated bytes raw_input_contents = 7""",
        "ModelInferRequest.InferInputTensor": _CONTENTS,
        "ModelInferRequest.InferRequestedOutputTensor": """string name = 1;
            map InferParameter parameters = 2""",
        "ModelInferResponse": f"""{_CALL};
            repeated ModelInferResponse.InferOutputTensor outputs = 5;
            repeated bytes raw_output_contents = 6""",
        "ModelInferResponse.InferOutputTensor": _CONTENTS,
        "InferParameter": f"""{_PARAMETER}; oneof double double_param = 4;
            oneof uint64 uint64_param = 5""",
        "InferTensorContents": """repeated bool bool_contents = 1; repeated int32 int_contents = 2;
            repeated int64 int64_contents = 3; repeated uint32 uint_contents = 4;
            repeated uint64 uint64_contents = 5; repeated float fp32_contents = 6;
            repeated double fp64_contents = 7; repeated bytes bytes_contents = 8""",
        # From here on, Triton's extensions.
        "ModelStreamInferResponse": """string error_message = 1;
            ModelInferResponse infer_response = 2""",
        "ModelConfigRequest": _MODEL,
        "ModelConfigResponse": "ModelConfig config = 1",
        "ModelConfig": """string name = 1; string platform = 2; int32 max_batch_size = 4;
            repeated ModelInput input = 5; repeated ModelOutput output = 6;
            repeated ModelInstanceGroup instance_group = 7;
            ModelDynamicBatching dynamic_batching = 11; map ModelParameter parameters = 14;
            ModelSequenceBatching sequence_batching = 13; string backend = 17;
            ModelTransactionPolicy model_transaction_policy = 19""",
        "ModelInput": """string name = 1; DataType data_type = 2; repeated int64 dims = 4;
            bool optional = 8""",
        "ModelOutput": "string name = 1; DataType data_type = 2; repeated int64 dims = 3",
        "ModelInstanceGroup": "string name = 1; int32 count = 2; ModelInstanceGroup.Kind kind = 4",
        "ModelDynamicBatching": "uint64 max_queue_delay_microseconds = 2",
        "ModelSequenceBatching": """uint64 max_sequence_idle_microseconds = 1;
            ModelSequenceBatching.StrategyOldest oldest = 4;
            repeated ModelSequenceBatching.State state = 5""",
        "ModelSequenceBatching.StrategyOldest": "int32 max_candidate_sequences = 1",
        "ModelSequenceBatching.State": """string input_name = 1; string output_name = 2;
            DataType data_type = 3; repeated int64 dims = 4""",
        "ModelTransactionPolicy": "bool decoupled = 1",
        "ModelParameter": "string string_value = 1",
        "ModelStatisticsRequest": _MODEL,
        "ModelStatisticsResponse": "repeated ModelStatistics model_stats = 1",
        "ModelStatistics": f"""{_MODEL}; uint64 last_inference = 3; uint64 inference_count = 4;
            uint64 execution_count = 5; InferStatistics inference_stats = 6""",
        "InferStatistics": """StatisticDuration success = 1; StatisticDuration fail = 2;
            StatisticDuration queue = 3; StatisticDuration compute_input = 4;
            StatisticDuration compute_infer = 5; StatisticDuration compute_output = 6;
            StatisticDuration cache_hit = 7; StatisticDuration cache_miss = 8""",
        "StatisticDuration": "uint64 count = 1; uint64 ns = 2",
        "RepositoryIndexRequest": "string repository_name = 1; bool ready = 2",
        "RepositoryIndexResponse": "repeated RepositoryIndexResponse.ModelIndex models = 1",
        "RepositoryIndexResponse.ModelIndex": f"{_MODEL}; string state = 3; string reason = 4",
        "RepositoryModelLoadRequest": _CHANGE,
        "RepositoryModelLoadResponse": "",
        "RepositoryModelUnloadRequest": _CHANGE,
        "RepositoryModelUnloadResponse": "",
        "ModelRepositoryParameter": f"{_PARAMETER}; oneof bytes bytes_param = 4",
    },
    {
        "DataType": """TYPE_INVALID TYPE_BOOL TYPE_UINT8 TYPE_UINT16 TYPE_UINT32 TYPE_UINT64
            TYPE_INT8 TYPE_INT16 TYPE_INT32 TYPE_INT64 TYPE_FP16 TYPE_FP32 TYPE_FP64 TYPE_STRING
            TYPE_BF16""",
        "ModelInstanceGroup.Kind": "KIND_AUTO KIND_GPU KIND_CPU KIND_MODEL",
    },
)

HEALTH = Schema(
    "grpc.health.v1",
    "Health",
    {
        "Check": ("HealthCheckRequest", "HealthCheckResponse"),
        "Watch": ("HealthCheckRequest", "stream HealthCheckResponse"),
    },
    {
        "HealthCheckRequest": "string service = 1",
        "HealthCheckResponse": "HealthCheckResponse.ServingStatus status = 1",
    },
    {"HealthCheckResponse.ServingStatus": "UNKNOWN SERVING NOT_SERVING SERVICE_UNKNOWN"},
)

REFLECTIONS = tuple(
    Schema(
        f"grpc.reflection.{version}",
        "ServerReflection",
        {"ServerReflectionInfo": ("stream Question", "stream Answer")},
        {
            "Question": """string host = 1; oneof string file_by_filename = 3;
                oneof string file_containing_symbol = 4;
                oneof string all_extension_numbers_of_type = 6; oneof string list_services = 7""",
            "Answer": """string valid_host = 1; Question original_request = 2;
                oneof Files file_descriptor_response = 4;
                oneof Extensions all_extension_numbers_response = 5;
                oneof Services list_services_response = 6; oneof Error error_response = 7""",
            "Files": "repeated bytes file_descriptor_proto = 1",
            "Extensions": "string base_type_name = 1",
            "Services": "repeated Service service = 1",
            "Service": "string name = 1",
            "Error": "int32 error_code = 1; string error_message = 2",
        },
    )
    for version in ("v1", "v1alpha")
)

SCHEMAS = (INFERENCE, HEALTH, *REFLECTIONS)
POOL = descriptor_pool.DescriptorPool()
for _schema in SCHEMAS:
    POOL.Add(_schema.file())


@cache
def classes_of(path: bytes) -> tuple[Any, Any]:
    """Of a method's request and its reply."""
    method = POOL.FindMethodByName(path[1:].decode().replace("/", "."))
    request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    return request, reply


def parse(kind: Any, data: Buffer) -> Any:
    """Raises `InputError`."""
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeError):
        raise InputError(f"the message is not a valid {kind.DESCRIPTOR.name}.") from None
