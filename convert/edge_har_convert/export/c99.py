"""The C99 export: its template fields and its memory footprint."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_har._utils.types import Floats
from edge_har.model.stream import INPUT
from edge_har.sensors.channels import ACCELERATION_UNITS
from edge_har.spec import Channel, Input, Spec
from edge_har_convert.export.codegen import format_initializer, format_literal, select_kernels
from edge_har_convert.export.memory import compile_hop
from edge_har_convert.tflite.graph import Graph

# Upper bounds for GCC's -Os on a Cortex-M4, which the tests check.
BASE_CODE_BYTES, CODE_BYTES_PER_KERNEL, CODE_BYTES_PER_CALL = 1320, 76, 15
BASE_STACK_BYTES, STACK_BYTES_PER_CALL = 176, 0.4

_CHANNEL_DESCRIPTIONS = {
    "acc_magnitude": "magnitude of the acceleration, gravity included",
    "acc_": "acceleration, gravity included",
    "gravity_": "acceleration through a causal third-order Butterworth low-pass at 0.3 Hz",
    "body_acc_": "acceleration minus its causal third-order Butterworth low-pass at 0.3 Hz",
    "gyro_": "angular velocity",
}


@dataclass(frozen=True)
class MemoryFootprint:
    flash_bytes: int
    """The constants, and an estimate of the code."""
    constant_bytes: int
    ram_bytes: int
    """The state, and an estimate of the stack."""
    state_bytes: int


def build_template_fields(graph: Graph, spec: Spec) -> tuple[MemoryFootprint, dict[str, Any]]:
    input_spec = spec.input
    listing, floats, input_offset = compile_hop(graph, spec.hop)
    calls = "\n".join(listing.calls)
    fields = _build_interface_fields(spec, graph.inputs[INPUT].shape[0]) | {
        "kernels": select_kernels(f"{calls} FloatBits"),  # `push` itself uses FloatBits
        "constants": "\n".join(listing.constants),
        "calls": calls,
        "floats": floats,
        "input_offset": input_offset,
        "test_magnitudes": format_initializer(_get_typical_magnitudes(input_spec)),
    }
    names = [*spec.labels, *(f"{x.name}{x.unit}" for x in input_spec.channels)]
    constants = listing.constant_bytes + sum(len(format_literal(name)) + 10 for name in names)
    kernels = {call.partition("(")[0] for call in listing.calls}
    code = BASE_CODE_BYTES + CODE_BYTES_PER_KERNEL * len(kernels)
    code += CODE_BYTES_PER_CALL * len(listing.calls)
    stack = BASE_STACK_BYTES + round(STACK_BYTES_PER_CALL * len(listing.calls))
    state = 4 * (2 * len(spec.labels) + 3 + floats)
    return MemoryFootprint(constants + code, constants, state + stack, state), fields


def generate_self_test_signal(input_spec: Input, length: int) -> Floats:
    """Return the same noise as the self-test in model.c generates."""
    noise = [1]
    while len(noise) < 256:
        noise.append((noise[-1] * 77 + 1) % 256)
    fractions = np.resize(noise, (length, len(input_spec.channels))) / 128 - 0.5
    return np.asarray(_get_typical_magnitudes(input_spec) * fractions, np.float32)


def _get_typical_magnitudes(input_spec: Input) -> Floats:
    """Return a plausible magnitude for each channel."""
    mean, std = input_spec.get_normalization()
    scaled = zip(input_spec.channels, itertools.cycle(np.abs(mean) + std), strict=False)
    return np.array([_get_gravity_in_unit(x) or default for x, default in scaled], np.float32)


def _get_gravity_in_unit(channel: Channel) -> float | None:
    return 1 / ACCELERATION_UNITS[channel.unit] if channel.unit in ACCELERATION_UNITS else None


def _build_interface_fields(spec: Spec, size: int) -> dict[str, Any]:
    """Return the sample and label template fields, for `size` samples per invocation."""
    channels, lines = spec.input.channels, []
    for index, channel in enumerate(channels):
        matches = (x for key, x in _CHANNEL_DESCRIPTIONS.items() if channel.name.startswith(key))
        line = f"//   [{index}] {format_literal(channel.name)} in {format_literal(channel.unit)}"
        lines.append(f"{line}: {text}" if (text := next(matches, None)) else line)
    return {
        "rate": f"{spec.rate:g}",
        "rate_float": format_literal(float(spec.rate)),
        "window": spec.window,
        "hop": spec.hop,
        "step_size": size,
        "lead_in": spec.count_lead_in_steps(size),
        "warmup_hops": spec.count_warmup_hops(size),
        "channels": "\n".join(lines),
        "channel_count": len(channels),
        "channel_names": format_initializer(channel.name for channel in channels),
        "units": format_initializer(channel.unit for channel in channels),
        "one_g": format_literal(_get_gravity_in_unit(channels[0]) or 1.0),
        "label_count": len(spec.labels),
        "labels": format_initializer(spec.labels),
        "rest": format_initializer(label in spec.rest for label in spec.labels),
    }
