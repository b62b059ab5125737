"""The CPUs that code is made for."""

from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite.binding as llvm

# The features of each level of x86-64 that has code of its own, for running less than the host can.
X86_LEVELS = {"baseline": "+sse2"}
X86_LEVELS["avx2"] = X86_LEVELS["baseline"] + ",+avx,+avx2,+fma,+f16c"
X86_LEVELS["avx512"] = X86_LEVELS["avx2"] + ",+avx512f,+avx512bw,+avx512dq,+avx512vl"


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    cpu: str
    features: str  # as LLVM writes them: "+avx2,-avx512f"

    @cached_property
    def enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.enabled else 32 if "avx2" in self.enabled else 16

    @property
    def registers(self) -> int:
        return 32 if self.is_arm or self.vector_bytes == 64 else 16

    @property
    def has_fma(self) -> bool:
        return self.is_arm or "fma" in self.enabled

    @property
    def masks_loads(self) -> bool:
        """Of 32- and 64-bit elements."""
        return "avx2" in self.enabled

    @property
    def converts_f16(self) -> bool:
        return self.is_arm or "f16c" in self.enabled

    @property
    def vectors(self) -> str:
        """For people."""
        if self.is_arm:
            return "NEON"
        return {64: "AVX-512", 32: "AVX2", 16: "128-bit vectors"}[self.vector_bytes]

    def lanes(self, element_bytes: int) -> int:
        return self.vector_bytes // element_bytes

    def runs(self, other: "CpuTarget") -> bool:
        return self.triple == other.triple and other.enabled <= self.enabled


@cache
def host_target() -> CpuTarget:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return CpuTarget(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def named_target(name: str) -> CpuTarget:
    """The name is "host", "neon", or one of `X86_LEVELS`."""
    host = host_target()
    if name == "neon":
        return CpuTarget(host.triple if host.is_arm else "aarch64-unknown-linux-gnu", "generic", "")
    if name == "host":
        return host
    triple = host.triple if host.is_x86 else "x86_64-unknown-linux-gnu"
    return CpuTarget(triple, "x86-64", X86_LEVELS[name])
