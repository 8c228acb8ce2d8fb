"""Descriptors of every recent interval that could be one repetition, and their distances.

A descriptor is an interval's first DCT coefficients. They do not depend on its length, so a slow
repetition matches a fast one, and frequencies that are high for that length are discarded.
"""

from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array

RATE = 20
LENGTHS = np.array(sorted({round(6 * 25 ** (index / 41)) for index in range(42)}))
"""The lengths that are tried, in steps of 1 / RATE: from 0.3 s to 7.5 s."""
BLOCK = int(LENGTHS[0])
"""Steps added at a time. No interval follows another that ends in the same block."""
HISTORY = 80 * BLOCK
TERM_WEIGHTS = (1, 1, 1, 0.7)
RESIDUAL_WEIGHT = 0.05
"""The weight, in any distance, of the energy that an interval's coefficients omit."""
MAX_MAGNITUDE = 1e15
"""Squares must fit a float32."""

_MAX_LENGTH = int(LENGTHS[-1])
_NOISE, _POWER = -2, -1


class Cycle(NamedTuple):
    """A candidate cycle: the step interval `[end - length, end)` and its descriptor."""

    end: int
    length: int
    descriptor: Array
    spread: float = 0
    """For a template, the mean distance of the cycles that it averages."""

    @property
    def start(self) -> int:
        return self.end - self.length


def compute_distance(a: Array, b: Array) -> Array:
    """Return the descriptor distance: 0 for identical noiseless motion, about 1 if unrelated."""
    difference = (a - b)[..., :_NOISE]
    distance = np.einsum("...i,...i", difference, difference) + a[..., _NOISE] + b[..., _NOISE]
    return np.asarray(distance / (a[..., _POWER] + b[..., _POWER]))


def compute_energy(descriptors: Array) -> Array:
    """Return the mean square of the motion in each descriptor."""
    return np.asarray(descriptors[..., _POWER] - descriptors[..., _NOISE])


def is_still(descriptors: Array) -> bool:
    """Return whether the power-to-noise ratio of all `descriptors` is at most 1.25."""
    return not (descriptors[..., _POWER] > 1.25 * descriptors[..., _NOISE]).any()


class DescriptorTable:
    """A ring buffer of descriptors, with a contiguous layout that minimizes numpy calls."""

    def __init__(self, first: Array, noise_levels: dict[float, float], drift: float) -> None:
        self.now = 0
        self._recent = np.tile(first[:, None], _MAX_LENGTH + BLOCK - 1)  # as if at rest
        self._noise_levels = (
            np.interp(LENGTHS / RATE, list(noise_levels), list(noise_levels.values())) ** 2
        )
        weights = np.array([drift, *TERM_WEIGHTS], np.float32)
        self._basis = (_COSINES * weights[:, None]).reshape(_MAX_LENGTH, -1)
        # From squared terms to the energy that they hold, and to the part of it that is motion.
        energies = np.array([1 / weights / weights, np.arange(len(weights)) > 0], np.float32)
        self._energies = np.tile(energies, len(first))
        self._table = np.zeros((HISTORY, len(LENGTHS), self._energies.shape[1] + 2), np.float32)
        self._table[..., _NOISE:] = 1e36  # future steps match nothing

    def add_block(self, block: Array, size: float) -> Array:
        """Return descriptors of the intervals that end in the next `(BLOCK, channels)` steps."""
        self._recent = np.concatenate((self._recent[:, BLOCK:], block.T), axis=1)
        signal = self._recent.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32)
        # A product for each channel: one for all is big enough for BLAS to set threads spinning.
        terms = signal.take(_WINDOWS, axis=1) @ self._basis
        terms = terms.swapaxes(0, 1).reshape(BLOCK, -1, len(LENGTHS))
        explained, moving = (self._energies @ np.square(terms)).swapaxes(0, 1)
        total = np.square(signal).sum(axis=0).take(_WINDOWS) @ _COSINES[:, 0]
        noise_levels = self._noise_levels * min(size, MAX_MAGNITUDE) ** 2 + 1e-30

        rows = self._table[self.now % HISTORY :][:BLOCK]
        rows[..., :_NOISE] = terms.swapaxes(1, 2)
        rows[..., _NOISE] = noise = (
            RESIDUAL_WEIGHT * np.maximum(total - explained, 0) + noise_levels
        )
        rows[..., _POWER] = noise + moving
        self.now += BLOCK
        return rows

    def get_descriptors(self, ends: Array | int, lengths: slice | int) -> Array:
        """Return the descriptors at `ends`. `lengths` are indices into LENGTHS."""
        return self._table[(ends - 1) % HISTORY, lengths]

    def gather_descriptors(self, cells: Array) -> Array:
        """Return descriptors by flat index: last step × len(LENGTHS) + index into LENGTHS."""
        return self._table.reshape(-1, self._table.shape[2]).take(cells, axis=0, mode="wrap")

    def get_cycle(self, end: int, index: int) -> Cycle:
        return Cycle(int(end), int(LENGTHS[index]), self.get_descriptors(end, index).copy())


def _make_dct_basis() -> Array:
    """Return the DCT basis by step, order and length, aligned at the last step."""
    cosines = np.zeros((_MAX_LENGTH, 1 + len(TERM_WEIGHTS), len(LENGTHS)), np.float32)
    orders = np.arange(cosines.shape[1])
    for index, length in enumerate(LENGTHS):
        phases = np.pi * np.outer(np.arange(length) + 0.5, orders) / length
        cosines[-length:, :, index] = np.cos(phases) * np.where(orders, np.sqrt(2), 1) / length
    return cosines


_COSINES = _make_dct_basis()
_WINDOWS = np.add.outer(range(BLOCK), range(_MAX_LENGTH))
