"""Reading tensors from weight files, without executing any code that they contain."""

import io
import pickletools
import zipfile
from collections.abc import Collection
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO

import safetensors
import torch
from torch import Tensor

from isp.utils.filesystem import is_model_path
from isp.utils.types import FilePath

# The pickled magic number that starts a checkpoint saved before torch 1.6.
_LEGACY_SIGNATURE = b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ELEMENT_SIZES = {
    f"{name}Storage": size
    for size, names in {
        1: ("Bool", "Byte", "Char"),
        2: ("BFloat16", "Half", "Short"),
        4: ("Float", "Int"),
        8: ("Double", "Long"),
    }.items()
    for name in names
}
_NOT_PLAIN_TENSORS = "not a file of plain tensors; other pickled objects are never loaded"


def read_tensors(path: FilePath, names: Collection[str] | None = None) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file or a torch checkpoint.

    Args:
        path: The file.
        names: The tensors to read, if present; None reads all. A checkpoint is always read whole.

    Raises:
        ValueError: If a checkpoint holds objects that `weights_only=True` rejects.
    """
    if is_model_path(path):
        with safetensors.safe_open(path, "pt") as tensor_file:
            stored_names = tensor_file.keys()
            selected_names = [name for name in stored_names if names is None or name in names]
            return {name: tensor_file.get_tensor(name) for name in selected_names}
    with Path(path).open("rb") as file:
        is_legacy = file.peek().startswith(_LEGACY_SIGNATURE)
        try:
            archive = _convert_to_zip(file) if is_legacy else file
            content = torch.load(archive, map_location="cpu", weights_only=True)
        except UnpicklingError:  # Its message recommends weights_only=False.
            raise ValueError(_NOT_PLAIN_TENSORS) from None
    return dict(content.get("state_dict", content))


def _convert_to_zip(file: BinaryIO) -> BinaryIO:
    """Repack a checkpoint saved before torch 1.6 as a zip, the only form `weights_only` accepts.

    The PWC-Net and PieAPP weights were published in that format: five pickles (magic number,
    version, system, content, storage keys), then each storage's length and bytes. The pickles are
    only disassembled here, and never executed.
    """
    for _ in range(3):
        _read_opcodes(file)
    content, element_sizes = _convert_storage_references(_read_opcodes(file))
    keys = [value for _, value, _ in _read_opcodes(file) if isinstance(value, str)]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/version", "3")
        archive.writestr("archive/data.pkl", content)
        for key in keys:
            byte_count = int.from_bytes(file.read(8), "little") * element_sizes[key]
            data = file.read(byte_count)
            if len(data) < byte_count:
                raise EOFError(f"storage {key} has {len(data)} of {byte_count} bytes")
            archive.writestr(f"archive/data/{key}", data)
    buffer.seek(0)
    return buffer


def _read_opcodes(file: BinaryIO) -> list[tuple[str, Any, bytes]]:
    """Disassemble the next pickle in `file` into each opcode's name, argument and bytes."""
    start = file.tell()
    parsed = [(opcode.name, value, file.tell()) for opcode, value, _ in pickletools.genops(file)]
    file.seek(start)
    return [(name, value, file.read(end - file.tell())) for name, value, end in parsed]


def _convert_storage_references(
    opcodes: list[tuple[str, Any, bytes]],
) -> tuple[bytes, dict[str, int]]:
    """Drop the last field of each ("storage", type, key, device, length, None) in a pickle.

    Returns:
        The pickle as the zip format has it, and the element size in bytes for each storage key.
    """
    chunks: list[bytes] = []
    values: list[tuple[int, Any]] = []  # Each opcode's index and value, with memo lookups resolved.
    memo: dict[int, Any] = {}
    element_sizes: dict[str, int] = {}
    for index, (name, value, chunk) in enumerate(opcodes):
        chunks.append(chunk)
        if name.endswith("PUT"):
            memo[value] = values[-1][1]
        elif name == "BINPERSID":
            # The reference's last five fields, then the opcode that builds the tuple.
            (_, storage_type), (_, key), _device, _length, (last_field_index, _), _ = values[-6:]
            element_size = _ELEMENT_SIZES.get(str(storage_type).rpartition(" ")[2])
            if element_size is None or opcodes[last_field_index][0] != "NONE":
                raise ValueError(_NOT_PLAIN_TENSORS)
            element_sizes[key] = element_size
            chunks[last_field_index] = b""
        else:
            values.append((index, memo[value] if name.endswith("GET") else value))
    return b"".join(chunks), element_sizes
