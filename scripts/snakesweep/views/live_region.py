"""Lines at the bottom of a terminal that are redrawn in place, below all other output."""

import threading
from typing import Any, TextIO

ERASE_BELOW = "\r\x1b[J"


class LiveRegion:
    """Draws lines below the cursor, which stays visible on an empty line above them.

    No terminal mode has to be restored after a kill, and a redraw never erases the output of
    another process. `rich.live.Live` guarantees neither, and rewraps the output that it redirects.
    """

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._lock = threading.RLock()
        self._lines: list[str] = []
        self._is_at_line_start = True

    def draw_lines(self, lines: list[str]) -> None:
        """Replace the region's content. `lines` must fit the terminal, and may be empty."""
        with self._lock:
            if lines == self._lines or not self._is_at_line_start:
                return
            self._lines = lines
            content = "".join(f"\n{line}" for line in lines)
            cursor_up = f"\x1b[{len(lines)}A\r" if lines else ""
            self._terminal.write(ERASE_BELOW + content + cursor_up)
            self._terminal.flush()

    def write_above(self, stream: TextIO, text: str) -> int:
        """Erase the region and write `text`. The next `draw_lines` call restores the region."""
        with self._lock:
            if text:
                self.draw_lines([])
                self._is_at_line_start = text.endswith("\n")
            character_count = stream.write(text)
            stream.flush()
            return character_count


class StreamProxy:
    """A replacement for `stream` whose output appears above `region`."""

    def __init__(self, region: LiveRegion, stream: TextIO) -> None:
        self._region = region
        self._stream = stream

    def write(self, text: str) -> int:
        return self._region.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
