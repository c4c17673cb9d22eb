"""Type aliases that several packages share."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # aliases are evaluated lazily, so importing this module does not load NumPy
    import numpy as np
    from numpy.typing import NDArray

type PathLike = str | os.PathLike[str]
type Record = dict[str, Any]  # one row as Python values
type RowIndices = NDArray[np.int64]
type IntArray = NDArray[np.int64]  # offsets, counts and ids
type BoolArray = NDArray[np.bool_]
type FloatArray = NDArray[np.float32]
type DoubleArray = NDArray[np.float64]
type Vectors = NDArray[np.float32]  # shape [rows, dimensions]
type ByteArray = NDArray[np.uint8]
