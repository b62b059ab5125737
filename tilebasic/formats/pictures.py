"""JPEG and TIFF files, as Pillow decodes them, in the shapes that a PNG gives."""

import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def load(file: IO[bytes], name: str) -> NDArray[Any]:
    from PIL import Image

    with warnings.catch_warnings(action="ignore"), Image.open(file, "r", ("JPEG", "TIFF")) as image:
        if image.mode == "F" or image.mode.startswith("I"):
            return np.array(image)
        mode = "L" if image.mode in ("1", "L") else "RGB"
        return np.array(image.convert("RGBA" if image.has_transparency_data else mode))
