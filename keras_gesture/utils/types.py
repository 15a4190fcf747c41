"""Type aliases that several packages share."""

import os
from collections.abc import Sequence
from typing import Any

StrPath = str | os.PathLike[str]

Tensor = Any  # A tensor of whichever backend is in use.
Shape = Sequence[int | None]
Dataset = Any  # A `tf.data.Dataset`. TensorFlow is imported only when one is made.
