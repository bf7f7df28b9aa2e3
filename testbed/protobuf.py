"""Protobuf as Google's own tools see it."""

import subprocess
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


def compile_message(schema: Path) -> Any:
    """Returns the class of the file's first message."""
    output = schema.with_suffix(".descriptors")
    command = ["protoc", "--include_imports", f"-o{output}", schema.name]
    subprocess.run(command, cwd=schema.parent, check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    return message_factory.GetMessages(files)[files[-1].message_type[0].name]
