"""JPEG and TIFF files, as Pillow decodes them, in the shapes that a PNG gives."""

import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError

_KINDS = ("JPEG", "TIFF", "PNG")  # a .jpg file from the web is often a PNG


def load(file: IO[bytes], name: str) -> NDArray[Any]:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, "r", _KINDS) as image:
            if image.mode == "F" or image.mode.startswith("I"):
                return np.array(image)
            mode = "L" if image.mode in ("1", "L") else "RGB"
            return np.array(image.convert("RGBA" if image.has_transparency_data else mode))
    except UnidentifiedImageError:
        raise ValueError("Pillow knows no such picture; a TIFF may not hold F64, for one") from None
    except Image.DecompressionBombError:
        message = "the picture has more pixels than Pillow will decode, which is 178 million"
        raise TileBasicError(message, hint="cut it into parts, or convert it to .npy") from None
