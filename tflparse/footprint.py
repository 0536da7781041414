"""Which files are models, and which files a model is read from."""

import os
import re
import struct
from contextlib import suppress

from tflparse.errors import TflError
from tflparse.files import may_name_a_host, read_file
from tflparse.formats.reading import parse
from tflparse.formats.schema import binary_format, container_format, load_schema

_MANIFEST = "metadata/MANIFEST"
_WEIGHT_FILES = "external_buffer_groups"


def is_model(file: str) -> bool:
    """Whether a regular file is or holds a model in any format, even a damaged one, or is a manifest."""
    from tflparse.formats.foreign import is_foreign_model

    file = os.path.realpath(file)
    if _is_named_as_model(file):
        return True
    try:
        data = read_file(file)
        if binary_format(data):
            return True
        if container_format(data) != "zip":
            return (
                is_foreign_model(data) or is_bundle(file) or _has_json_key(data, "subgraphs|operator_codes")
            )
        from tflparse.formats.containers.archive import Archive

        # An array may have any name, even one that a PyTorch file starts with.
        names = [name for name in Archive(data, file).sizes if not name.endswith(".npy")]
        return bool(names) and (
            is_foreign_model(data) or any(map(_is_named_as_model, names)) or is_bundle(file)
        )
    except TflError:
        return False


def is_bundle(file: str) -> bool:
    from tflparse.formats.containers.bundles import open_bundle

    with suppress(TflError):
        return open_bundle(file) is not None
    return False


def model_files(path: str) -> list[str]:
    """The files that `parse` reads for a path, as far as it gets: a manifest, the model, external weights."""
    files = [path]
    with suppress(TflError, struct.error):
        if os.path.isdir(path):
            from tflparse.formats.containers.nnpackage import model_in_folder

            files = [os.path.join(path, _MANIFEST), str(model_in_folder(path))]
        # A pipe can be read only once. Parsed from bytes, a model keeps the names of its weights' files.
        if os.path.isfile(files[-1]) and _may_name_weights(data := read_file(files[-1])):
            folder, groups = os.path.dirname(files[-1]), parse(data).extra.get(_WEIGHT_FILES, ())
            names = (group["name"] or "" for group in groups)
            # Weights that lie elsewhere are not read, but are no less the model's.
            files += [os.path.join(folder, name) for name in names if not may_name_a_host(name)]
    return files


def _is_named_as_model(name: str) -> bool:
    is_manifest = f"/{name}".replace("\\", "/").endswith(f"/{_MANIFEST}")
    return is_manifest or name.lower().endswith((".tflite", ".circle", ".litertlm", ".task"))


def _has_json_key(data: memoryview, pattern: str) -> bool:
    from tflparse.formats.foreign import json_text

    return bool(re.search(rf"""(?:{pattern})["']?\s*:""".encode(), json_text(data)))


def _may_name_weights(data: memoryview) -> bool:
    """Few models do, and the others need not be parsed twice."""
    if data[4:8] != b"TFL3":
        return container_format(data) == "zip" or _has_json_key(data, _WEIGHT_FILES)
    (root,) = struct.unpack_from("<I", data)
    vtable = root - struct.unpack_from("<i", data, root)[0]
    entry = 4 + 2 * load_schema("tflite").fields("Model")[_WEIGHT_FILES].slot
    return entry < struct.unpack_from("<H", data, vtable)[0] and any(data[vtable + entry :][:2])
