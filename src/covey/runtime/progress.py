"""A progress bar that stays out of sight during short runs."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

_QUIET_SECONDS = 1.0
_LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class Progress:
    def __init__(self, *, shown: bool, verbose: bool) -> None:
        self._shown, self._verbose = shown, verbose
        self._started = time.monotonic()
        self._bar: Any = None
        self._stopped = self._is_held = False
        self._stage, self._fraction, self._note = "Setting up", 0.0, ""

    @contextlib.contextmanager
    def held(self, stage: str, fraction: float) -> Iterator[None]:
        """For one of many runs, whose own stages would only flicker."""
        self.update(stage, fraction)
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def update(self, stage: str, fraction: float, note: str = "") -> None:
        if self._is_held:
            return self.refresh()
        if stage != self._stage:
            self.close()
        self._stage, self._fraction, self._note = stage, min(fraction, 1.0), note
        self.refresh()

    def refresh(self) -> None:
        """Redraw if it is time to. Long computations call this between their pieces."""
        if self._stopped:
            raise CancelledError
        if not self._shown or time.monotonic() - self._started < _QUIET_SECONDS:
            return
        if self._bar is None:
            from tqdm import tqdm  # Most fits end before they would repay this import.

            self._bar = tqdm(
                desc=self._stage,
                total=1.0,
                initial=self._fraction,
                miniters=0,
                mininterval=0.25,
                smoothing=0,
                leave=False,
                bar_format=_LAYOUT,
            )
        self._bar.set_postfix_str(self._note, refresh=False)
        if self._fraction < self._bar.n:  # A longer run was planned: estimate its time afresh.
            self.close()
        else:
            self._bar.update(self._fraction - self._bar.n)

    def say(self, message: str) -> None:
        """Tell a user who asked for `verbose` what was decided."""
        if self._verbose:
            self.close()
            print(message)

    def stop(self) -> None:
        """Also ends any work that is still going on, as after Ctrl-C, at its next report."""
        self._stopped = True
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
