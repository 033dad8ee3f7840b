"""The zip of associated files, such as labels, that may follow a model's flatbuffer."""

import io
import struct

from .errors import ModelError, escape_controls
from .tables import Model

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_FILES = 1000

_DIRECTORY_ENTRY = b"PK\x01\x02"
_DIRECTORY_END = b"PK\x05\x06"


def associated_files(model: Model, max_bytes: int = MAX_UNPACKED_BYTES) -> dict[str, bytes]:
    """The files in a model's appended zip, by name. A zip that unpacks to over `max_bytes` is refused."""
    if _DIRECTORY_END not in model.appendix:
        return {}
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(model.appendix)) as archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
            if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > max_bytes:
                raise ValueError(f"it is over the limit of {MAX_FILES} files or {max_bytes:,} bytes")
            # For other methods of compression, zipfile does not limit how much it unpacks.
            if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("its files must be stored or deflated")
            return {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OverflowError) as error:
        raise ModelError(
            f"cannot unpack the zip appended to the model: {escape_controls(str(error))}"
        ) from None


def relocate_zip(appendix: bytes, position: int) -> bytes:
    """The zip with its offsets counted for this position in a file, as strict readers require."""
    end = appendix.rfind(_DIRECTORY_END)
    if end < 0:
        return appendix
    moved = bytearray(appendix)
    try:
        size, stated_start = struct.unpack_from("<II", moved, end + 12)
        entry = end - size
        shift = position + entry - stated_start
        struct.pack_into("<I", moved, end + 16, stated_start + shift)
        while entry < end:
            if entry < 0 or not moved.startswith(_DIRECTORY_ENTRY, entry):
                raise struct.error
            (offset,) = struct.unpack_from("<I", moved, entry + 42)
            struct.pack_into("<I", moved, entry + 42, offset + shift)
            entry += 46 + sum(struct.unpack_from("<3H", moved, entry + 28))  # name, extra and comment
    except struct.error:
        raise ModelError("cannot save this model: its appended zip is damaged, or is a ZIP64") from None
    return bytes(moved)
