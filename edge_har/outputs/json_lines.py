"""JSON Lines output: one object for each prediction or event."""

import json
from contextlib import AbstractContextManager, nullcontext
from typing import TextIO

from edge_har.outputs.base import Output, Update, Write
from edge_har.sources import Source
from edge_har.spec import Spec


class JsonLines(Output):
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def open(self, source: Source, spec: Spec) -> AbstractContextManager[Write]:
        return nullcontext(self._write_update)

    def _write_update(self, update: Update) -> None:
        lines = [p.to_dict() for p in update.predictions] + [e.to_dict() for e in update.events]
        if lines:
            self._file.writelines(json.dumps(line) + "\n" for line in lines)
            self._file.flush()
