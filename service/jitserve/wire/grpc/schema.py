"""Builds protobuf's descriptors from tables, so that no generated code is needed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)

_FIELD = re.compile(r"(?:(repeated|map|oneof) )?([\w.]+) (\w+) = (\d+)")
_SCALARS = ("bool", "int32", "int64", "uint32", "uint64", "float", "double", "string", "bytes")
_CHOICE = "choice"


@dataclass(frozen=True)
class Schema:
    """A package with one service."""

    package: str
    service: str
    methods: Mapping[str, tuple[str, str]]
    """The request and the reply of each. `stream ` may stand before them."""
    messages: Mapping[str, str]
    """Fields as in a .proto file. A `map` has strings as keys, and a message has one `oneof`.
    A nested message, `Outer.Inner`, comes after its outer one."""
    enums: Mapping[str, str] = field(default_factory=dict)
    """Names in the order of their numbers."""

    @property
    def full_name(self) -> str:
        return f"{self.package}.{self.service}"

    def path(self, method: str) -> bytes:
        return f"/{self.full_name}/{method}".encode()

    def file(self) -> FileDescriptorProto:
        name = f"{self.package.replace('.', '/')}.proto"
        file = FileDescriptorProto(name=name, package=self.package, syntax="proto3")
        built: dict[str, DescriptorProto] = {}
        for path, fields in self.messages.items():
            outer, _, name = path.rpartition(".")
            built[path] = (built[outer].nested_type if outer else file.message_type).add(name=name)
            for kind, type_name, name, number in _FIELD.findall(fields):
                self._add_field(built[path], path, kind, type_name, name, int(number))
        for path, values in self.enums.items():
            outer, _, name = path.rpartition(".")
            enum = (built[outer] if outer else file).enum_type.add(name=name)
            for number, value in enumerate(values.split()):
                enum.value.add(name=value, number=number)
        service = file.service.add(name=self.service)
        for name, (request, reply) in self.methods.items():
            service.method.add(
                name=name,
                input_type=f".{self.package}.{request.split()[-1]}",
                output_type=f".{self.package}.{reply.split()[-1]}",
                client_streaming=request.startswith("stream "),
                server_streaming=reply.startswith("stream "),
            )
        return file

    def _add_field(
        self, message: DescriptorProto, path: str, kind: str, type_name: str, name: str, number: int
    ) -> None:
        joined = "".join(map(str.capitalize, name.split("_")))
        if kind == "map":
            entry = message.nested_type.add(name=f"{joined}Entry")
            entry.options.map_entry = True
            self._add_field(entry, path, "", "string", "key", 1)
            self._add_field(entry, path, "", type_name, "value", 2)
            kind, type_name = "repeated", f"{path}.{entry.name}"
        added = message.field.add(name=name, number=number, json_name=name[0] + joined[1:])
        added.label = added.LABEL_REPEATED if kind == "repeated" else added.LABEL_OPTIONAL
        if type_name in _SCALARS:
            added.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
        else:
            added.type = added.TYPE_ENUM if type_name in self.enums else added.TYPE_MESSAGE
            added.type_name = f".{self.package}.{type_name}"
        if kind == "oneof":
            if not message.oneof_decl:
                message.oneof_decl.add(name=_CHOICE)
            added.oneof_index = 0
