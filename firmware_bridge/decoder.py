"""A decoder that detects the text or binary protocol."""

from firmware_bridge.protocol import BinaryDecoder
from firmware_bridge.samples import DecodedChunk
from firmware_bridge.text import TextDecoder
from firmware_bridge.witmotion import WitMotionDecoder


class Decoder:
    """Decodes bytes from any transport: as text, until valid binary frames arrive.

    decoder = Decoder()
    for samples in decoder.feed(socket.recv(4096)):
        print(samples.layout.names, samples.values)
    """

    def __init__(self) -> None:
        self._binary, self._text = BinaryDecoder(), TextDecoder()
        self._witmotion = WitMotionDecoder()

    @property
    def binary(self) -> bool:
        return self._binary.has_valid_frame

    @property
    def rejected(self) -> int:
        """The number of invalid lines or frames."""
        if self._witmotion.layout:
            return self._witmotion.rejected
        return self._binary.rejected if self.binary else self._text.rejected

    def feed(self, data: bytes) -> list[DecodedChunk]:
        chunks = self._binary.feed(data)
        if self.binary:
            return chunks
        chunks = [] if self._text.has_format else self._witmotion.feed(data)
        return chunks if self._witmotion.layout else self._text.feed(data)

    def interrupt(self, has_loss: bool = True) -> None:
        """Discard a partial text line after a pause or, with `has_loss`, after lost bytes."""
        self._text.interrupt(has_loss)

    def finish(self) -> list[DecodedChunk]:
        """Return the samples that are still buffered at the end of the input."""
        return [] if self.binary or self._witmotion.layout else self._text.finish()
