"""What a kernel is given in place of a column that is absent."""

import numpy as np

NO_FLOATS = np.empty(0, np.float64)
NO_SINGLES = np.empty(0, np.float32)
NO_INTS = np.empty(0, np.int64)
NO_KEYS = np.empty((0, 2), np.int64)
