"""C code generation: literals, the templates in c/, and a program's constants and calls."""

import re
import string
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edge_har._utils.types import Array
from edge_har_convert.export.program import Pointer, Program, Struct

TEMPLATES = Path(__file__).with_name("c")
_SAFE_BYTES = frozenset((string.ascii_letters + string.digits + " _-+/.,:()'").encode())
_C_TYPES = {"float32": "float", "int8": "int8_t"}


def render_template(template: str, fields: Mapping[str, Any]) -> str:
    return string.Template((TEMPLATES / template).read_text("utf-8")).substitute(fields)


def format_literal(value: Any) -> str:
    """Format `value` as a C literal. A string is escaped, also for comments; a float is exact."""
    if isinstance(value, str):
        encoded = value.encode(errors="replace")
        escaped = (chr(x) if x in _SAFE_BYTES else f"\\{x:03o}" for x in encoded)
        return f'"{"".join(escaped)}"'
    if isinstance(value, float | np.floating):
        if not np.isfinite(value):
            raise ValueError("a constant is not finite")
        return f"{np.float32(value)!s}f"
    return str(int(value))


def format_initializer(values: Iterable[Any]) -> str:
    """Format `values` as the content of an initializer's braces."""
    # Fast path: there may be a million integers, and they need no escaping.
    if isinstance(values, bytes) or (isinstance(values, np.ndarray) and values.dtype.kind == "i"):
        items = list(map(str, values if isinstance(values, bytes) else values.tolist()))
    else:
        items = list(map(format_literal, values))
    if sum(map(len, items)) < 40:
        return ", ".join(items)
    count = max(1, 96 // (max(map(len, items)) + 2))
    lines = (", ".join(items[i : i + count]) for i in range(0, len(items), count))
    return "\n" + textwrap.indent(",\n".join(lines), "  ") + "\n"


def select_kernels(code: str) -> str:
    """Return the paragraphs of kernels.c that `code` needs, as unused kernels cause warnings."""
    source = (TEMPLATES / "kernels.c").read_text("utf-8").strip()
    needed, kept = set(re.findall(r"\w+", code)), []
    for paragraph in reversed(re.split(r"\n\n|\n(?=ELEMENTWISE)", source)[1:]):
        body = re.sub(r"//.*", "", paragraph)
        defines = re.search(r"^(?:static \w+ |#define |} |ELEMENTWISE\()(\w+)", body, re.MULTILINE)
        if defines and defines[1] in needed:
            needed.update(re.findall(r"\w+", body))
            kept.append(paragraph)
    return "\n\n".join(reversed(kept))


class Listing:
    """The C source of a program. Equal constants, as in an unrolled layer, are deduplicated."""

    def __init__(self, program: Program, addresses: Mapping[int, str]) -> None:
        self._addresses = addresses
        self._names: dict[tuple[str, bytes | str], str] = {}
        self.constants: list[str] = []
        self.constant_bytes = 0
        self.calls = [
            f"  op_{kernel}({', '.join(map(self._format_argument, arguments))});"
            for kernel, arguments in program.calls
        ]

    def _format_argument(self, value: Any) -> str:
        if isinstance(value, Pointer):
            start = self._addresses.get(id(value.buffer)) or self._define_array(value.buffer)
            return f"{start} + {value.offset}" if value.offset else start
        if isinstance(value, Struct):
            return "&" + self._define_struct(value)
        return self._define_array(value) if isinstance(value, np.ndarray) else format_literal(value)

    def _define_array(self, array: Array) -> str:
        values, kind = array.ravel("K"), _C_TYPES[array.dtype.name]
        key = kind, values.tobytes()
        if key not in self._names:
            name = self._assign_name(key, "values", values.nbytes)
            initializer = format_initializer(values)
            self.constants.append(f"static const {kind} {name}[] = {{{initializer}}};")
        return self._names[key]

    def _define_struct(self, struct: Struct) -> str:
        fields = ", ".join(f".{k} = {self._format_argument(x)}" for k, x in struct.fields.items())
        key = struct.kind, fields
        if key not in self._names:
            name = self._assign_name(key, struct.kind.lower(), 4 * (len(struct.fields) + 1))
            self.constants.append(f"static const {struct.kind} {name} = {{{fields}}};")
        return self._names[key]

    def _assign_name(self, key: tuple[str, bytes | str], stem: str, size: int) -> str:
        self.constant_bytes += size
        return self._names.setdefault(key, f"{stem}{len(self._names)}")
