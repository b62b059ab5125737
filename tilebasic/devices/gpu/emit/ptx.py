"""Every PTX instruction that is written by hand. Addresses are plain integers."""

from collections.abc import Sequence

from tilebasic.devices.gpu.emit.code import B32, B64, BIT, TRUE, Code, Kind, Register


def _list(first: int, count: int) -> str:
    return "{" + ", ".join(f"${place}" for place in range(first, first + count)) + "}"


def _words(first: int, count: int) -> str:
    return _list(first, count) if count > 1 else f"${first}"


def _width(size: int, count: int) -> str:
    """The suffix of an access of `size` bytes in `count` registers."""
    return (f"v{count}." if count > 1 else "") + f"b{8 * size // count}"


def special(code: Code, name: str) -> Register:
    return code.call_named(f"llvm.nvvm.read.ptx.sreg.{name}", B32)


def fresh_thread_number(code: Code) -> Register:
    """Read anew, so that nothing derived from it is hoisted and then held in registers."""
    return code.ptx("mov.u32 $0, %tid.x;", gives=[B32])[0]


def opaque(code: Code, word: Register) -> Register:
    """The same 64 bits, by an instruction that LLVM does not move."""
    return code.ptx("mov.b64 $0, $1;", word, gives=[word.type])[0]


def compute(code: Code, instruction: str, kind: Kind, *inputs: Register) -> Register:
    operands = ", ".join(f"${place}" for place in range(len(inputs) + 1))
    return code.ptx(f"{instruction} {operands};", *inputs, gives=[kind], pure=True)[0]


def and_xor(code: Code, word: Register, mask: Register, bits: Register) -> Register:
    """`word & mask ^ bits`. Given two constants, `ptxas` would make two instructions of it."""
    return code.ptx("lop3.b32 $0, $1, $2, $3, 0x6A;", word, mask, bits, gives=[B32], pure=True)[0]


# ---------------------------------------------------------------- memory


def _hinted(
    code: Code, space: str, eviction: str | None, place: int
) -> tuple[str, str, list[Register]]:
    """The modifiers, last operand and last input that say how soon the caches should drop it."""
    if not eviction:
        return space, "", []
    policy = compute(code, f"createpolicy.fractional.L2::evict_{eviction}.b64", B64)
    return f"{space}.L1::evict_{eviction}.L2::cache_hint", f", ${place}", [policy]


def load(
    code: Code,
    space: str,
    address: Register,
    size: int,
    otherwise: Sequence[Register],
    when: Register = TRUE,
    eviction: str | None = None,
) -> list[Register]:
    """`otherwise` is the result if the load is not done. It always gives the result's types."""
    count = len(otherwise)
    how, hint, policy = _hinted(code, space, eviction, count + 1)
    text = f"ld.{how}.{_width(size, count)} {_words(0, count)}, [${count}]{hint};"
    if when is TRUE:
        return code.ptx(text, address, *policy, gives=[word.type for word in otherwise])
    return code.ptx(text, address, *policy, updates=otherwise, when=when)


def store(
    code: Code,
    space: str,
    address: Register,
    size: int,
    words: Sequence[Register],
    when: Register = TRUE,
    eviction: str | None = None,
) -> None:
    how, hint, policy = _hinted(code, space, eviction, len(words) + 1)
    text = f"st.{how}.{_width(size, len(words))} [$0], {_words(1, len(words))}{hint};"
    code.ptx(text, address, *words, *policy, when=when)


def atomic(
    code: Code, how: str, address: Register, *values: Register, when: Register = TRUE
) -> Register:
    """`how` is the ordering, scope, space, operation and type. Gives 0 if it is not done."""
    operands = ", ".join(f"${place + 2}" for place in range(len(values)))
    text, zero = f"atom.{how} $0, [$1], {operands};", values[0].type(0)
    return code.ptx(text, address, *values, updates=[zero], when=when)[0]


def reduction(code: Code, how: str, address: Register, value: Register, when: Register) -> None:
    code.ptx(f"red.{how} [$0], $1;", address, value, when=when)


def vector_add(
    code: Code, how: str, address: Register, words: Sequence[Register], when: Register, gives: bool
) -> list[Register]:
    """An atomic sum in each word. If it `gives` the old ones, they are 0 where it is not done."""
    count = len(words)
    if not gives:
        return code.ptx(f"red.{how} [$0], {_words(1, count)};", address, *words, when=when)
    text = f"atom.{how} {_words(0, count)}, [${count}], {_words(count + 1, count)};"
    return code.ptx(text, address, *words, updates=[word.type(0) for word in words], when=when)


def fence(code: Code, scope: str = "gpu") -> None:
    code.ptx(f"fence.acq_rel.{scope};")


def load_matrices(code: Code, address: Register, count: int, transposed: bool) -> list[Register]:
    how = f"x{count}{'.trans' * transposed}"
    text = f"ldmatrix.sync.aligned.m8n8.{how}.shared.b16 {_list(0, count)}, [${count}];"
    return code.ptx(text, address, gives=[B32] * count)


def store_matrices(
    code: Code, address: Register, words: Sequence[Register], transposed: bool
) -> None:
    how = f"x{len(words)}{'.trans' * transposed}"
    text = f"stmatrix.sync.aligned.m8n8.{how}.shared.b16 [$0], {_list(1, len(words))};"
    code.ptx(text, address, *words)


def copy_async(
    code: Code, target: Register, source: Register, size: int, is_there: Register, when: Register
) -> None:
    """A source that is not there is not read, and gives zeros."""
    text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}, $2;"
    code.ptx(text, target, source, code.not_(is_there), when=when)


def commit_copies(code: Code) -> None:
    code.ptx("cp.async.commit_group;")


def await_copies(code: Code, pending: int) -> None:
    code.ptx(f"cp.async.wait_group {pending};")


# ---------------------------------------------------------------- between threads


def barrier(code: Code, number: int, threads: int) -> None:
    code.ptx(f"bar.sync {number}, {threads};")


def named_barrier(code: Code, action: str, number: Register, threads: int) -> None:
    """`action` is "sync", or "arrive", which does not wait."""
    code.ptx(f"bar.{action} $0, {threads};", number)


def follow_earlier_kernels(code: Code) -> None:
    """Waits for the kernel before this one, and lets the one after it get as far as this."""
    code.ptx("griddepcontrol.wait;")
    code.ptx("griddepcontrol.launch_dependents;")


def any_in_block(code: Code, condition: Register, number: int, threads: int) -> Register:
    return code.ptx(f"bar.red.or.pred $0, {number}, {threads}, $1;", condition, gives=[BIT])[0]


def whole_barrier(code: Code) -> None:
    """For all the block's threads that have not ended."""
    code.ptx("bar.sync 0;")


def count_in_block(code: Code, condition: Register) -> Register:
    return code.ptx("bar.red.popc.u32 $0, 0, $1;", condition, gives=[B32])[0]


def count_in_warp(code: Code, condition: Register) -> Register:
    (votes,) = code.ptx("vote.sync.ballot.b32 $0, $1, -1;", condition, gives=[B32])
    return code.ctpop(votes)


def elect(code: Code) -> Register:
    """True in one lane. After any other test of a lane, `ptxas` would loop over lanes for TMA."""
    return code.ptx("elect.sync _|$0, -1;", gives=[BIT])[0]


def warp_barrier(code: Code) -> None:
    code.ptx("bar.warp.sync -1;")


def cluster_barrier(code: Code) -> None:
    """It orders only what `publish_mbarriers` has published."""
    code.ptx("barrier.cluster.arrive.relaxed; barrier.cluster.wait;")


def shuffle(code: Code, mode: str, word: Register, lane: int | Register) -> Register:
    if isinstance(lane, int):
        return code.ptx(f"shfl.sync.{mode}.b32 $0, $1, {lane}, 31, -1;", word, gives=[B32])[0]
    return code.ptx(f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;", word, lane, gives=[B32])[0]


def set_register_limit(code: Code, change: str, count: int) -> None:
    code.ptx(f"setmaxnreg.{change}.sync.aligned.u32 {count};")


# ---------------------------------------------------------------- mbarriers and TMA


def init_mbarrier(code: Code, address: Register, arrivals: Register) -> None:
    code.ptx("mbarrier.init.shared::cta.b64 [$0], $1;", address, arrivals)


def publish_mbarriers(code: Code) -> None:
    code.ptx("fence.mbarrier_init.release.cluster;")


def _ordering(in_cluster: bool) -> str:
    """At cluster scope, `.release` would fence all memory. We fence shared memory alone instead."""
    return ".relaxed.cluster" * in_cluster


def await_phase(code: Code, address: Register, parity: Register, in_cluster: bool) -> None:
    wait = f"mbarrier.try_wait.parity{_ordering(in_cluster)}.shared::cta.b64 p, [$0], $1;"
    code.ptx(f"{{ .reg .pred p; W${{:uid}}: {wait} @!p bra W${{:uid}}; }}", address, parity)
    if in_cluster:
        code.ptx("fence.acquire.sync_restrict::shared::cluster.cluster;")


def arrive(code: Code, address: Register, when: Register) -> None:
    code.ptx("mbarrier.arrive.shared::cta.b64 _, [$0];", address, when=when)


def arrive_after_copies(code: Code, address: Register) -> None:
    """Arrives once all this thread's `cp.async`s so far have landed."""
    code.ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", address)


def arrive_in_cluster(code: Code, address: Register, rank: Register) -> None:
    remote = compute(code, "mapa.shared::cluster.u32", B32, address, rank)
    code.ptx("fence.release.sync_restrict::shared::cta.cluster;")
    code.ptx(f"mbarrier.arrive{_ordering(True)}.shared::cluster.b64 _, [$0];", remote)


def expect_bytes(code: Code, address: Register, count: int, in_cluster: bool) -> None:
    how = f"expect_tx{_ordering(in_cluster)}.shared::cta"
    code.ptx(f"mbarrier.arrive.{how}.b64 _, [$0], {count};", address)


def prefetch_tensor_map(code: Code, tensor_map: Register) -> None:
    code.ptx("prefetch.tensormap [$0];", tensor_map)


def bulk_load(
    code: Code,
    target: Register,
    mbarrier: Register,
    tensor_map: Register,
    coordinates: Sequence[Register],
    space: str,
    receivers: Register | None = None,
) -> None:
    """`space` is "cta" or "cluster", and `receivers` a 16-bit mask of the cluster's blocks."""
    rank = len(coordinates)
    how = f"{rank}d.shared::{space}.global.mbarrier::complete_tx::bytes"
    operands, inputs = (
        f"[$0], [$2, {_list(3, rank)}], [$1]",
        [target, mbarrier, tensor_map, *coordinates],
    )
    if receivers is not None:
        how, operands = f"{how}.multicast::cluster", f"{operands}, ${len(inputs)}"
        inputs.append(receivers)
    code.ptx(f"cp.async.bulk.tensor.{how} {operands};", *inputs)


def bulk_store(
    code: Code,
    source: Register,
    tensor_map: Register,
    coordinates: Sequence[Register],
    when: Register,
    adds: bool,
) -> None:
    how = f"{len(coordinates)}d.global.shared::cta{'.add' * adds}.bulk_group"
    text = f"cp{'.reduce' * adds}.async.bulk.tensor.{how} [$1, {_list(2, len(coordinates))}], [$0];"
    code.ptx(text, source, tensor_map, *coordinates, when=when)
    code.ptx("cp.async.bulk.commit_group;")


def await_bulk_reads(code: Code, pending: int) -> None:
    code.ptx(f"cp.async.bulk.wait_group.read {pending};")


def publish_to_async_proxy(code: Code) -> None:
    """Orders this thread's accesses to shared memory before those of TMA and `wgmma`."""
    code.ptx("fence.proxy.async.shared::cta;")


# ---------------------------------------------------------------- tensor cores


def mma(
    code: Code,
    shape: str,
    types: str,
    a: Sequence[Register],
    b: Sequence[Register],
    acc: Sequence[Register],
) -> list[Register]:
    sums = _list(0, len(acc))
    operands = f"{sums}, {_list(len(acc), len(a))}, {_list(len(acc) + len(a), len(b))}, {sums}"
    return code.ptx(f"mma.sync.aligned.{shape}.row.col.{types} {operands};", *a, *b, updates=acc)


def wgmma(
    code: Code,
    how: str,
    a: Sequence[Register],
    b: Register,
    acc: Sequence[Register],
    accumulates: bool,
    options: Sequence[int],
) -> list[Register]:
    """`a` is a descriptor, or four words. If it does not accumulate, `acc` gives only the types."""
    count = len(acc)
    operands = [
        _list(0, count),
        _words(count, len(a)),
        f"${count + len(a)}",
        int(accumulates),
        *options,
    ]
    text = f"wgmma.mma_async.sync.aligned.{how} {', '.join(map(str, operands))};"
    if accumulates:
        return code.ptx(text, *a, b, updates=acc)
    return code.ptx(text, *a, b, gives=[register.type for register in acc])


def wgmma_fence(code: Code, words: Sequence[Register], sums: Sequence[Register]) -> list[Register]:
    """The sums pass through, here and in `wgmma_await`, so that LLVM moves no use across.

    An operand's words only go in. Passing through would copy those that outlast the multiply.
    """
    return code.ptx("wgmma.fence.sync.aligned;", *words, updates=sums)


def wgmma_commit(code: Code) -> None:
    code.ptx("wgmma.commit_group.sync.aligned;")


def wgmma_await(code: Code, pending: int, registers: Sequence[Register]) -> list[Register]:
    return code.ptx(f"wgmma.wait_group.sync.aligned {pending};", updates=registers)
