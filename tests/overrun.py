"""python -m tests.overrun: reads one byte past an array on the GPU, for a sanitizer to find."""

import numpy as np

from tests.emulator import handwritten
from tilebasic.devices.gpu.device import open_gpu

if __name__ == "__main__":  # the array has a neighbour on each side
    body = "ld.global.u8 %r0, [%a1+512]; st.global.u8 [%a2], %r0;"
    handwritten.run(open_gpu(), body, *np.zeros((3, 512), np.uint8))
