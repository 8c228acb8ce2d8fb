"""Detects and replaces saved lambdas whose bytecode is from another Python version.

Keras stores a lambda as marshalled bytecode with no version tag. Executing bytecode from another
version crashes the interpreter, so the bytes are inspected without being unmarshalled.
"""

import base64
import opcode
import re
import struct
import sys
from collections.abc import Mapping
from typing import Any

from edge_har.errors import EdgeHarError
from edge_har_convert.importers.keras.keras2 import Config, make_function_config

# A marshalled code object from Python 3.11 on: its type, five integers, then the type and the
# length of its instruction bytes. The high bit of a type is a reference flag.
_CODE_HEADER = struct.Struct("<B20xBI")
_PROLOGUE = ("COPY_FREE_VARS", "MAKE_CELL")


def replace_lambdas(config: Config, layer_name: str, objects: Mapping[str, Any]) -> None:
    """Replace each lambda in `config` with the object named `<layer_name>_<key>`, if there is one.

    Raises EdgeHarError for an incompatible lambda that has no replacement.
    """
    for key, entry in config.items():
        if not (isinstance(entry, dict) and entry.get("class_name") == "__lambda__"):
            continue
        name = re.sub(r"\W", "_", f"{layer_name}_{key}")
        if name in objects:
            config[key] = make_function_config(name)
        elif not is_compatible(entry["config"].get("code") or entry["config"]["value"][0]):
            raise EdgeHarError(
                f"layer {layer_name} holds a lambda compiled by a Python version other than "
                f"{sys.version_info.major}.{sys.version_info.minor}; copy its source to FILE.py as "
                f"`def {name}(x): ...` and pass --custom-objects FILE.py"
            )


def is_compatible(encoded_code: str) -> bool:
    """Return whether a base64 code object has this version's opcodes and inline cache layout."""
    try:
        content = base64.b64decode(encoded_code)
        code_type, bytes_type, length = _CODE_HEADER.unpack_from(content)
    except (ValueError, struct.error):
        return False
    if (code_type & 0x7F, bytes_type & 0x7F) != (ord("c"), ord("s")):
        return False
    opcodes = content[_CODE_HEADER.size :][:length:2]
    # Every instruction is followed by its inline cache entries, which are marshalled as zeros.
    instructions = [(x[0], len(x) - 1) for x in re.findall(rb"[^\0]\0*", opcodes)]
    names = [opcode.opname[code] for code, _ in instructions]
    return (
        next((name for name in names if name not in _PROLOGUE), None) == "RESUME"
        and all(name in opcode.opmap for name in names)
        and all(count == _get_cache_count(code) for code, count in instructions)
    )


def _get_cache_count(code: int) -> int:
    counts = vars(opcode)["_inline_cache_entries"]  # a list until Python 3.12, then a dict
    return int(counts.get(opcode.opname[code], 0) if isinstance(counts, dict) else counts[code])
