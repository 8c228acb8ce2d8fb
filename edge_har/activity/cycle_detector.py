"""Online detection of the cycles of a signal.

    rest    |  1  |  2  |  3  |   4   |    |  5  |    rest
            <-----------^                           chains of similar cycles gain evidence, and the
                        +----------------------->   first with enough becomes the template

Once a motion has repeated, its earlier cycles are reported together, and later cycles individually.
"""

from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array
from edge_har.activity.cycles import (
    BLOCK,
    HISTORY,
    LENGTHS,
    RATE,
    Cycle,
    DescriptorTable,
    compute_distance,
    compute_energy,
    is_still,
)

# Fractions of a cycle's length.
OVERLAP = 0.15
SETTLING_TIME = 0.13
"""How long to wait for a better match."""
PAUSE_BEFORE, PAUSE_AFTER = 0.45, 3
"""The longest pauses inside a set, before and after it is detected."""
MAX_LENGTH_RATIO = 1.33
LEARNING_RATE = 0.2
MIN_AMPLITUDE_RATIO = 0.55
"""The minimum amplitude of a cycle, as a fraction of the template's."""
MIN_DISTANCE_RATIO = 0.68
"""The fraction of `max_distance` that a set allows, plus its own spread. A regular set thus ends
when another motion follows it."""

_ROWS = np.arange(BLOCK)[:, None]
_NEIGHBOURS = np.add.outer([-3, -1, 0, 1, 3], range(len(LENGTHS))).clip(0, len(LENGTHS) - 1)
_BEFORE = (_ROWS - LENGTHS) * len(LENGTHS) + _NEIGHBOURS[:, None]
"""For a block's intervals, the flat indices of the preceding intervals of similar length."""
_PAIR_STARTS = _ROWS + 1 - (2 - OVERLAP) * LENGTHS
_EVIDENCE_WEIGHTS = np.minimum(LENGTHS / RATE, 1)  # short intervals often match by chance


class Thresholds(NamedTuple):
    """The thresholds for one kind of signal, which apply to every exercise."""

    noise_levels: dict[float, float]
    """By period in seconds, the amplitude that is noise, as a fraction of the signal's scale."""
    drift: float
    """How much a change of level between two cycles counts against them. Two parts of a slope
    have a distance of 6 × drift², which must stay above `chance_distance`."""
    chance_distance: float
    """The distance between consecutive cycles that adds no evidence."""
    evidence: float
    """The threshold for a chain: the sum of log(chance_distance / distance) over its links."""
    timeout: float
    """How many lengths to wait then, for a chain that keeps getting better."""
    max_distance: float
    """Between a cycle and the template."""


class CycleDetector:
    def __init__(self, first: Array, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._table = DescriptorTable(first, thresholds.noise_levels, thresholds.drift)
        self._chains = np.zeros((HISTORY, len(LENGTHS)))  # the best one's evidence, by last cycle
        self._best_chain: tuple[float, Cycle] | None = None
        self._detection_step = 0  # when a chain first had enough
        self._template: Cycle | None = None
        self._last_end = 0  # the end of the last cycle reported

    def add_block(self, block: Array, size: float) -> tuple[list[Cycle], bool]:
        """Return the cycles confirmed by `block`, and a flag for the start of a new set."""
        self._extend_chains(self._table.add_block(block, size))
        now = self._table.now
        if template := self._template:
            ends = np.arange(max(template.end + template.length // 2, now - HISTORY + 1), now + 1)
            if cycle := self._find_match(template, ends):
                if now - cycle.end < SETTLING_TIME * template.length:
                    return [], False
                self._set_template(_update_template(template, cycle, LEARNING_RATE))
                return [cycle], False
            if now - template.end > (1 + PAUSE_AFTER) * template.length + RATE:
                self._template = None
        if self._best_chain:
            last = self._best_chain[1]
            deadline = self._detection_step + self._thresholds.timeout * last.length
            if min(last.end + SETTLING_TIME * last.length, deadline) <= now:
                return self._begin_set(last), True
        return [], False

    def _extend_chains(self, latest: Array) -> None:
        cycles, first = self._table, self._table.now - BLOCK
        chains = self._chains[first % HISTORY :][:BLOCK]
        chains.fill(0)
        if is_still(latest):
            return
        before = _BEFORE + first % HISTORY * len(LENGTHS)
        gains = np.log(
            self._thresholds.chance_distance
            / compute_distance(latest, cycles.gather_descriptors(before))
        )
        best = (gains * _EVIDENCE_WEIGHTS + self._chains.take(before, mode="wrap")).max(axis=0)
        np.maximum(best, 0, out=chains, where=self._last_end - first <= _PAIR_STARTS)
        row, index = divmod(int(chains.argmax()), len(LENGTHS))
        if chains[row, index] > (
            self._best_chain[0] if self._best_chain else self._thresholds.evidence
        ):
            self._detection_step = self._detection_step if self._best_chain else cycles.now
            self._best_chain = chains[row, index], cycles.get_cycle(first + row + 1, index)

    def _begin_set(self, last: Cycle) -> list[Cycle]:
        """Return the cycles of a set, searching backwards from its chain's `last` cycle."""
        found, template, self._best_chain = [last], last, None
        while True:
            start, length = found[-1].start, template.length
            oldest = max(start - PAUSE_BEFORE * length, self._table.now - HISTORY, 0)
            ends = np.arange(int(start + OVERLAP * length), int(oldest), -1)
            if not (cycle := self._find_match(template, ends)):
                break
            found.append(cycle)
            template = _update_template(template, cycle, max(LEARNING_RATE, 1 / len(found)))
        if len(found) == 1:
            return []
        self._set_template(template._replace(end=last.end))
        return found[::-1]

    def _find_match(self, template: Cycle, ends: Array) -> Cycle | None:
        """Return the first cycle that ends at one of `ends` and matches `template`."""
        low, high = LENGTHS.searchsorted(
            (template.length / MAX_LENGTH_RATIO, template.length * MAX_LENGTH_RATIO)
        )
        descriptors = self._table.get_descriptors(ends, slice(low, high))
        distances = compute_distance(descriptors, template.descriptor)
        starts = ends[:, None] - LENGTHS[low:high]
        distances[starts < self._last_end - OVERLAP * template.length] = np.inf
        distances[
            compute_energy(descriptors)
            < MIN_AMPLITUDE_RATIO**2 * compute_energy(template.descriptor)
        ] = np.inf
        best = distances.min(axis=1)
        max_distance = self._thresholds.max_distance
        matches = np.flatnonzero(
            best < min(max_distance, MIN_DISTANCE_RATIO * max_distance + template.spread)
        )
        if not len(matches):
            return None
        row = matches[0] + best[matches[0] :][: template.length // 2 + 1].argmin()
        return self._table.get_cycle(ends[row], low + distances[row].argmin())

    def _set_template(self, template: Cycle) -> None:
        self._template, self._last_end, self._best_chain = template, template.end, None
        self._chains.fill(0)


def _update_template(template: Cycle, cycle: Cycle, weight: float) -> Cycle:
    length = round(template.length + weight * (cycle.length - template.length))
    descriptor = template.descriptor + weight * (cycle.descriptor - template.descriptor)
    spread = template.spread + weight * (
        compute_distance(cycle.descriptor, template.descriptor) - template.spread
    )
    return Cycle(cycle.end, length, descriptor, float(spread))
