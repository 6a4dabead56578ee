"""This module defines the array types and constants that every layer shares."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

UNLIMITED = 1 << 62
"""This is above every offset of a valid problem, yet adding a size to it cannot overflow."""

NONE = -1
"""This stands for a missing offset or index in an array."""
