"""Excluding a model's training data from its test data."""

import functools
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

from edge_har.datasets.clip import TEST_SPLIT_NAMES, Clip, describe_split_groups
from edge_har.errors import BadValueError
from edge_har.spec import Spec

log = logging.getLogger(__name__)

TRAINED_ON = "trained_on"
"""The key, in a spec's report, of the training recordings' fingerprints."""


def compute_fingerprints(clips: Sequence[Clip]) -> list[str]:
    """Return a short, anonymous hash of each clip's recording, independent of its path."""

    @functools.cache
    def hash_recording(path: Path, person: str | None) -> str:
        with path.open("rb") as file:
            sample = file.read(1 << 20) + f"{path.stat().st_size} {person}".encode()
        return hashlib.sha256(sample).hexdigest()[:12]

    # A table of labelled rows may contain many people, not all of them in the training data.
    return [
        hash_recording(clip.path, clip.person if clip.buffered_source else None) for clip in clips
    ]


def get_training_fingerprints(spec: Spec) -> set[str]:
    fingerprints = spec.report.get(TRAINED_ON)
    return set(map(str, fingerprints)) if isinstance(fingerprints, list) else set()


def select_clips_by_person(people: Sequence[str], clips: Sequence[Clip]) -> list[Clip]:
    known = sorted({clip.person for clip in clips if clip.person})
    if missing := ", ".join(sorted(set(people) - set(known))):
        names = ", ".join(known) or "nobody"
        raise BadValueError(f"the data has no person {missing}; it names {names}")
    return [clip for clip in clips if clip.person in people]


def select_test_clips(
    clips: list[Clip], spec: Spec, people: Sequence[str] | None, everyone: bool
) -> tuple[list[Clip], str]:
    """Return the test clips, and a description of the test protocol."""
    known = get_training_fingerprints(spec)
    pairs = zip(clips, compute_fingerprints(clips), strict=True)
    seen = {clip.split_group for clip, fingerprint in pairs if fingerprint in known}
    if people:
        clips = select_clips_by_person(people, clips)
    elif not everyone:
        unseen = [clip for clip in clips if clip.split_group not in seen]
        selected = [clip for clip in unseen if clip.split in TEST_SPLIT_NAMES] or unseen or clips
        if excluded_count := len(clips) - len(selected):
            log.info("left out %d clips of training data; --everyone includes them", excluded_count)
        clips = selected

    groups = {clip.split_group for clip in clips}
    if overlap := len(groups & seen):
        log.warning("the model trained on this data, so expect lower accuracy on new people")
        overlap_note = f"The model trained on {overlap} of them."
    elif known:
        overlap_note = "The model trained on none of their recordings."
    else:
        overlap_note = "The model does not say what it trained on."
    return clips, f"Tested {describe_split_groups(clips)}: {len(groups)}. {overlap_note}"
