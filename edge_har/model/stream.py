"""A loaded model, and its per-stream state."""

from dataclasses import dataclass
from typing import Self

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array, Floats
from edge_har.errors import EdgeHarError
from edge_har.model.file import find_model, read_arrays, read_spec
from edge_har.model.head import Head, Regions
from edge_har.model.interpreter import Interpreter
from edge_har.spec import Spec

INPUT, SCORES, EMBEDDING = "input", "scores", "embedding"
NEXT_STATE_PREFIX = "next_"
"""Every other input is state, and its new value is the output of the same name with this prefix."""
ModelOutputs = list[tuple[int, Floats, float]]
"""For each window: the index past its last step, its scores, and a distance. The distance is above
1 outside the region of the top label, and 0 for a model without regions."""


@dataclass(slots=True, eq=False)
class ModelState:
    """One stream's position in its window, and its input and state tensors."""

    buffered_count: int
    """Steps in the input tensor. Negative while a hop longer than the window skips steps."""
    warmup_hops: int
    saved_tensors: bytes = b""
    """Empty for all zeros. Stale while this is the active state, which is in the interpreter."""


class Model:
    """Accepts preprocessed steps, and returns scores for every completed window.

    A streaming graph accepts one hop and stores its history as state. A whole-window graph accepts
    a sliding window, buffered by this class. Window 5, hop 2, for a streaming graph:

        steps     . 0 | 1 2 | 3 4 | 5 6        the dot is a zero that aligns windows with hops
        scores      -     -    0..4  2..6

    Each stream passes its own `ModelState`; without one, a default state is used. Tensors are
    copied only when the state differs from that of the previous call. Calls must not overlap.
    """

    def __init__(
        self, interpreter: Interpreter, spec: Spec, arrays: dict[str, Floats] | None = None
    ) -> None:
        self.spec = spec
        self._invoke = interpreter.invoke
        inputs, outputs = dict(interpreter.inputs), interpreter.outputs
        try:
            self._input = inputs.pop(INPUT).reshape(-1, *spec.input.step_shape)
            self.embedding: Floats = outputs[EMBEDDING].reshape(-1)
            """The last Dense layer's input for the latest window. The next one overwrites it."""
            self.network_scores: Floats = outputs[SCORES].reshape(-1)
            """The graph's scores for the latest window, before any head."""
            classes, labels = len(self.network_scores), len(spec.labels)
            self.sizes = {"embedding": len(self.embedding), "classes": classes, "labels": labels}
            self.head = Head.from_stored_arrays(arrays or {}, self.sizes)
            self.regions = Regions.from_stored_arrays(arrays or {}, self.sizes)
            if not self.head and classes != labels:
                raise ValueError(f"{classes} scores for {labels} labels")
            self._stream_tensors = [_view_as_bytes(x) for x in (self._input, *inputs.values())]
            self._state_copies = [
                (
                    _view_as_bytes(state),
                    _view_as_bytes(outputs[NEXT_STATE_PREFIX + name].reshape(state.shape)),
                )
                for name, state in inputs.items()
            ]
            if len(self._input) not in (spec.hop, spec.window):
                raise ValueError(f"an input of {len(self._input)} steps")
        except (KeyError, ValueError) as error:
            raise EdgeHarError(
                f"the model's graph does not match its spec ({error}); convert it again"
            ) from error
        self._size, self._hop = len(self._input), spec.hop
        if self._size > spec.hop:
            window, slide = _view_as_bytes(self._input), self._input[: spec.hop].nbytes
            self._state_copies.append((window[:-slide], window[slide:]))
        self._default_state = self._active_state = self.create_state()
        self.reset()

    @classmethod
    def load(cls, model: PathLike, threads: int = 1) -> Self:
        """Open a converted file, or a bundled model by its name."""
        path = find_model(model)
        spec = read_spec(path)  # verifies the checksum before the interpreter parses the graph
        interpreter = Interpreter(path, threads)
        if spec is None:
            raise EdgeHarError(
                f"{path} has no edge-har spec: it is truncated, or from another tool; "
                "write it with `edge-har convert`"
            )
        return cls(interpreter, spec, read_arrays(path))

    def create_state(self) -> ModelState:
        spec = self.spec
        return ModelState(spec.count_lead_in_steps(self._size), spec.count_warmup_hops(self._size))

    def reset(self, state: ModelState | None = None) -> None:
        """Discard all buffered steps in `state`."""
        state, initial = state or self._default_state, self.create_state()
        state.buffered_count, state.warmup_hops = initial.buffered_count, initial.warmup_hops
        state.saved_tensors = b""
        if state is self._active_state:
            self._load_state(state)

    def feed(self, steps: Array, state: ModelState | None = None) -> ModelOutputs:
        """Return the output of each window that ends in `steps`."""
        state = state or self._default_state
        if state is not self._active_state:
            self._active_state.saved_tensors = b"".join(self._stream_tensors)
            self._load_state(state)
        results = []
        size, buffered, total, start = self._size, state.buffered_count, len(steps), 0
        while start < total:
            if buffered < 0:
                skipped = min(-buffered, total - start)
                start, buffered = start + skipped, buffered + skipped
                continue
            end = start + size - buffered
            if end > total:
                self._input[buffered : buffered + total - start] = steps[start:]
                buffered += total - start
                break
            if end - start == size == total:  # the usual push, which needs no slices
                self._input[...] = steps
            else:
                self._input[buffered:] = steps[start:end]
            try:
                self._invoke()
            except RuntimeError as error:  # a damaged file that has no checksum
                reason = str(error).partition("\n")[0]
                raise EdgeHarError(
                    f"the model's graph fails to run ({reason}); copy or convert it again"
                ) from error
            for target, source in self._state_copies:
                target[:] = source
            if state.warmup_hops:
                state.warmup_hops -= 1
            else:
                head, regions, scores = self.head, self.regions, self.network_scores
                scores = head.compute_scores(self.embedding, scores) if head else scores.copy()
                distance = regions.compute_distance(self.embedding, scores) if regions else 0.0
                results.append((end, scores, distance))
            start, buffered = end, size - self._hop
        state.buffered_count = buffered
        return results

    def score_window(self, window: Array) -> Floats:
        """Return the scores of a single independent window, and reset the default state."""
        self.reset()
        return self.feed(window)[0][1]

    def _load_state(self, state: ModelState) -> None:
        self._active_state, saved, offset = state, state.saved_tensors, 0
        for tensor in self._stream_tensors:
            tensor[:] = saved[offset : offset + len(tensor)] or bytes(len(tensor))
            offset += len(tensor)


def _view_as_bytes(tensor: Array) -> memoryview:
    """Return a byte view. Copying between memoryviews is several times faster than in numpy."""
    return tensor.data.cast("B")
