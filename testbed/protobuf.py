"""Protobuf as Google's own tools see it."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def compile_message(*schemas: Path, name: str = "") -> Any:
    """Compiles files of one folder, and returns the class of `name` or of the first message."""
    folder = schemas[0].parent
    protoc = [str(Path(sys.prefix) / "bin" / "protoc"), "--include_imports", "-ocompiled.pb"]
    subprocess.run([*protoc, *(schema.name for schema in schemas)], cwd=folder, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(
        (folder / "compiled.pb").read_bytes()
    ).file:
        pool.Add(file)
    if name:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    messages = pool.FindFileByName(schemas[0].name).message_types_by_name
    return message_factory.GetMessageClass(next(iter(messages.values())))
