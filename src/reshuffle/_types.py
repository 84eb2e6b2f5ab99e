"""These are aliases for the arrays that pass between layers, and their precision."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[Any]
"""float64, or float32 where a problem works in it."""
Indices: TypeAlias = NDArray[np.int64]
MatrixLike: TypeAlias = Any
"""An array, a data frame or any SciPy sparse matrix."""

EPSILON = float(np.finfo(np.float64).eps)
