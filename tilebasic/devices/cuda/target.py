"""What each generation of GPU can do."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Target:
    arch: str
    ptx_version: int
    shared_bytes: int  # the most that one block may have
    has_f8: bool = False  # conversions to and from F8
    has_tf32_rounding: bool = False  # to the nearest even, in one instruction
    has_bf16_atomics: bool = False
    has_stmatrix: bool = False
    has_tall_f64: bool = False  # mma.sync takes 16 rows of F64
    has_tma: bool = False  # with the mbarriers that count its bytes
    tma_prefetches: bool = False  # from anywhere in a tensor map, so all of that must exist
    has_clusters: bool = False  # in which TMA can multicast
    has_setmaxnreg: bool = False  # warpgroups can hand each other registers
    has_wgmma: bool = False
    marks_lines: bool = False  # the code says which line each instruction is for, as EXPLAIN needs

    @property
    def has_vector_atomics(self) -> bool:
        """They came with the same GPUs as those on BF16, but in a later PTX."""
        return self.has_bf16_atomics and self.ptx_version >= 81

    @property
    def parameter_bytes(self) -> int:
        """The most that a kernel may have."""
        return 32_764 if self.ptx_version >= 81 else 4_352

    @property
    def has_unbounded_tma(self) -> bool:
        """Whether a tensor map may describe more memory than there is, wherever the code runs."""
        return self.arch.endswith("a") and not self.tma_prefetches

    @property
    def can_multicast(self) -> bool:
        """Without PTX 8.6's light fences, sharing loads would cost far more than it saves."""
        return self.has_clusters and self.ptx_version >= 86


_SM_90 = Target(
    "sm_90",
    81,
    227 << 10,
    has_f8=True,
    has_tf32_rounding=True,
    has_bf16_atomics=True,
    has_stmatrix=True,
    has_tall_f64=True,
    has_tma=True,
)
_SM_100 = replace(_SM_90, arch="sm_100", ptx_version=86, tma_prefetches=True)
_SM_120 = replace(_SM_100, arch="sm_120", ptx_version=87, shared_bytes=99 << 10)

# Code for a name that ends in "a" runs on that GPU alone. The rest run on later ones too.
TARGETS = {
    target.arch: target
    for target in (
        Target("sm_80", 81, 163 << 10),
        Target("sm_86", 81, 99 << 10),
        Target("sm_89", 81, 99 << 10, has_f8=True),
        _SM_90,
        replace(
            _SM_90,
            arch="sm_90a",
            ptx_version=86,
            has_clusters=True,
            has_setmaxnreg=True,
            has_wgmma=True,
        ),
        _SM_100,
        replace(_SM_100, arch="sm_100a", has_setmaxnreg=True),
        _SM_120,
        replace(_SM_120, arch="sm_120a", has_setmaxnreg=True),
    )
}
