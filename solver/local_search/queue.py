"""This module is a first-in, first-out queue of buffers for kernels. No buffer waits in it twice."""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Bools, Ints
from memplan.heuristics.jit import inline_kernel

HEAD, LENGTH = range(2)


class Queue(NamedTuple):
    ring: Ints
    is_waiting: Bools  # by buffer
    ends: Ints  # the position of the HEAD in the ring, and the queue's LENGTH


def queue_of(is_waiting: Bools) -> Queue:
    """Returns a queue of the buffers that are marked, which takes over the array."""
    ring, buffers = np.empty(len(is_waiting), np.int64), is_waiting.nonzero()[0]
    ring[: len(buffers)] = buffers
    return Queue(ring, is_waiting, np.array([0, len(buffers)]))


@inline_kernel
def push(queue: Queue, buffer: int) -> None:
    if not queue.is_waiting[buffer]:
        tail = queue.ends[HEAD] + queue.ends[LENGTH]
        queue.ring[tail if tail < len(queue.ring) else tail - len(queue.ring)] = buffer
        queue.is_waiting[buffer] = True
        queue.ends[LENGTH] += 1


@inline_kernel
def pop(queue: Queue) -> int:
    buffer: int = queue.ring[queue.ends[HEAD]]
    queue.is_waiting[buffer] = False
    queue.ends[HEAD] = queue.ends[HEAD] + 1 if queue.ends[HEAD] + 1 < len(queue.ring) else 0
    queue.ends[LENGTH] -= 1
    return buffer
