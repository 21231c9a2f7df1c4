"""Ctrl-C in the middle of a call that cannot be interrupted."""

import contextlib
import threading

import pytest

# Only so that a fault fails a test, where it would otherwise hang it.
PATIENCE = 60


class LongCall:
    """Presses Ctrl-C, and goes on until it is told to end, as one call into LAPACK or LLVM does."""

    def __init__(self, ctrl_c):
        self.ctrl_c, self.may_end, self.has_ended = ctrl_c, threading.Event(), False

    def __call__(self):
        self.thread = threading.current_thread()
        try:
            self.ctrl_c()
            self.may_end.wait(PATIENCE)
        finally:
            self.has_ended = True

    @contextlib.contextmanager
    def not_waited_for(self):
        with pytest.raises(KeyboardInterrupt):
            yield
        has_ended = self.has_ended
        self.may_end.set()
        assert not has_ended
        self.thread.join(PATIENCE)
        assert not self.thread.is_alive()
