"""The protobuf messages of Paddle's files, as far as inference needs them.

They live in a pool of their own, so they cannot collide with Paddle's in the same process.
Enums are declared as ints: protobuf would hide a value that it does not know.
"""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

# Each field is "number type name". A type that ends in * is repeated.
_MESSAGES = {
    "Program": ["1 Block* blocks"],
    "ProgramStamp": ["4 Version version", "5 ChangedOps changed"],
    "Version": ["1 int64 number"],
    "ChangedOps": ["1 ChangedOp* ops"],
    "ChangedOp": ["1 string name"],
    "Block": ["1 int32 index", "2 int32 parent", "3 Var* vars", "4 Op* ops"],
    "Var": ["1 string name", "2 VarType type", "3 bool persistable"],
    "VarType": ["1 int32 kind", "3 Holder tensor", "4 Holder tensor_array"],
    "Holder": ["1 TensorDesc desc"],
    "TensorDesc": ["1 int32 dtype", "2 int64* dims"],
    "Op": ["1 Slot* inputs", "2 Slot* outputs", "3 string name", "4 OpAttribute* attributes"],
    "Slot": ["1 string name", "2 string* variables"],
    "OpAttribute": [
        "1 string name",
        "2 int32 type",
        "3 int32 int",
        "4 float float",
        "5 string string",
        "6 int32* ints",
        "7 float* floats",
        "8 string* strings",
        "10 bool bool",
        "11 bool* bools",
        "12 int32 block",
        "13 int64 long",
        "14 int32* blocks",
        "15 int64* longs",
        "16 double* doubles",
        "17 string var",
        "18 string* vars",
        "19 double double",
        "20 Scalar scalar",
        "21 Scalar* scalars",
    ],
    "Scalar": ["1 int32 type", "2 bool bool", "3 int64 long", "4 double double", "5 Complex pair"],
    "Complex": ["1 double real", "2 double imag"],
    "Meta": ["1 Property* entries"],
    "Property": [
        "1 string name",
        "2 int32 type",
        "3 float float",
        "4 int64 int",
        "5 string string",
        "7 float* floats",
        "8 int64* ints",
        "9 string* strings",
    ],
}


def parse(message: str, data: bytes) -> Any:
    """Raises ValueError if the data is not such a message."""
    descriptor = _pool().FindMessageTypeByName(message)
    try:
        return message_factory.GetMessageClass(descriptor).FromString(data)
    except DecodeError as error:
        raise ValueError("it is not a complete protobuf message") from error


def text(value: str | bytes) -> str:
    """Protobuf hands over a string as bytes where it is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@functools.cache
def _pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle_files.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in map(str.split, fields):
            field = message.field.add(name=name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            kind = kind.removesuffix("*")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
