"""Keeps Python's cycle collector from making linear work slow."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector during a call that builds millions of objects and keeps nearly all.

    Left on, it rescans them again and again, which doubles the time on a large program.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
