"""Seeded random kernels, each run on a device and on the reference.

    python -m tests.random_kernels --device cpu --count 1000 --seed 0 --jobs 2

Devices may round differently, so a kernel is written together with a bound on each of its values.
Most values are integers small enough to be exact in any order of evaluation, and must match
exactly. The rest carry a bound on their error, and never reach a comparison or an index.
"""
