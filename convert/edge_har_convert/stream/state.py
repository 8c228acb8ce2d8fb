"""The state tensors that persist from one hop to the next."""

from collections.abc import Callable

from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Tensor

Store = Callable[[list[Tensor]], None]


class StateRegistry:
    """Maps each state input, which is zero after a reset, to the output with its next value."""

    def __init__(self, early_heads: bool) -> None:
        self.early_heads = early_heads
        """Whether to store each open window's head outputs instead of the inputs that they read."""
        self.next_values: dict[Tensor, Tensor] = {}

    def prepend_history(self, newest: Tensor, rows: int) -> Tensor:
        """Return `newest`, preceded by the last `rows` rows from earlier hops."""
        if not rows:
            return newest
        state = _create_state_tensor(newest, rows)
        history = build.concat([state, newest])
        self.next_values[state] = build.slice_axis(history, newest.shape[0], history.shape[0])
        return history

    def create_delay_line(self, like: list[Tensor], hops: int) -> tuple[list[Tensor], Store]:
        """Return tensors shaped as `like`, and a setter whose values are delayed by `hops`."""
        states = [_create_state_tensor(x, x.shape[0] * hops) for x in like]

        def store_values(values: list[Tensor]) -> None:
            for state, value in zip(states, values, strict=True):
                history = build.slice_axis(state, value.shape[0], state.shape[0])
                self.next_values[state] = build.concat([history, value]) if hops > 1 else value

        return [build.slice_axis(x, 0, x.shape[0] // hops) for x in states], store_values

    def delay_value(self, value: Tensor, hops: int) -> Tensor:
        """Return `value` delayed by `hops` hops."""
        (old,), store = self.create_delay_line([value], hops)
        store([value])
        return old


def _create_state_tensor(x: Tensor, rows: int) -> Tensor:
    return Tensor((rows, *x.shape[1:]), x.dtype, quantization=x.quantization)
