"""Our own compiler for NVIDIA GPUs: IR to PTX through LLVM."""
