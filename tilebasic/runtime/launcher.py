"""Launches kernels on the host's arrays."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel, Shape
from tilebasic.runtime.arrays import address_on, from_numpy, is_whole_storage, movable, new_storage
from tilebasic.runtime.binding import Call, Described
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.guards import snapshot
from tilebasic.runtime.plans import NUMBERS, Plan, Site, kind_of
from tilebasic.runtime.replay import (
    FunctionSite,
    Recorder,
    Replay,
    is_worth_replaying,
    only_launches,
)
from tilebasic.runtime.storage import Place
from tilebasic.runtime.variants import Choice, PlanTable, Variants, remember, variants_of
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import HostArray, Routine
from tilebasic.values.nested_arrays import NestedArray

_PLAIN = (*NUMBERS, str, DType)


class Settled:
    """What stays true for as long as nothing is redefined."""

    def __init__(self) -> None:
        self.variants_of = cache(_fresh_variants)
        self.is_worth_replaying = cache(is_worth_replaying)


def _fresh_variants(routine: Routine) -> Variants:
    variants = variants_of(routine)
    variants.refresh()
    return variants


class Launcher:
    """`on_launch` sees each kernel just before it runs."""

    def __init__(
        self,
        device: str | Device | Place | None = None,
        on_launch: Callable[[Kernel], None] | None = None,
    ) -> None:
        self._wanted = None if isinstance(device, Place) else device
        self._place = device if isinstance(device, Place) else None
        self.on_launch = on_launch
        self.on_found: Callable[[Device], None] | None = None  # before the device's first use
        self.recorder: Recorder | None = None
        self.function_sites = PlanTable[FunctionSite]()
        self.settled: Settled | None = None  # set by an owner that knows of every redefinition

    @property
    def place(self) -> Place:
        """The device is not looked for until this is first asked."""
        if self._place is None:
            device = find_device(self._wanted)
            if self.on_found:
                self.on_found(device)
            self._place = Place(device)
        return self._place

    def synchronize(self) -> None:
        if self._place:
            self._place.device.synchronize()

    def call(
        self,
        routine: Routine,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        over: Shape = (),
        choice: Choice | None = None,
    ) -> tuple[HostArray, ...]:
        """Launch, and give the OUT arrays that were left out. A `choice` overrules CHOOSE."""
        site, values, words = self._site(routine, args, keywords, over)
        if choice is None:
            plan = site.plan(words)
        else:
            call = site.call(words)
            plan = Plan(site, call, call.variant(choice), self.place.device)
        if plan.guard and (spoilt := plan.inputs_to_copy(words)):
            self.recorder = None  # a replay could not repeat the copies
            values = [snapshot(x) if slot in spoilt else x for slot, x in enumerate(values)]
            named = dict(zip(keywords, values[len(args) :], strict=True))
            return Launcher.call(self, routine, values[: len(args)], named, over, choice)
        made = [_new_output(output, zeroed) for output, zeroed in plan.outputs]
        if self.recorder and not self.recorder.add(plan, [*values, *made]):
            self.recorder = None  # which lets what it calls be replayed instead
        if self.on_launch:
            self.on_launch(plan.kernel)
        self._run(plan, [*values, *made], [*words, *made])
        return tuple(made)

    def call_function(
        self,
        routine: Routine,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        interpret: Callable[[], Any],
        lasting: Settled | None = None,
    ) -> Any:
        """Call a FUNCTION that only launches, by `interpret` or by a replay.

        One that may be redefined is replayed only while `lasting` does. It is recorded only
        when that looks worthwhile: many never repeat, and recording slows them.
        """
        values = [*args, *keywords.values()]
        is_watched = self.recorder or self.on_launch or type(self) is not Launcher
        if is_watched or not (self._place and all(map(_is_bare, values))):
            return interpret()
        kinds, words = _survey(values, self._place.device)
        key = (routine, lasting, *keywords, *kinds)
        site = self.function_sites.get(key)
        if site is None:
            site = FunctionSite(list(map(_describe, values, words)))
            remember(self.function_sites, key, site)
        if replay := site.plan(words):
            made = [_new_output(output, zeroed) for output, zeroed in replay.outputs]
            self._run(replay, [*values, *made], [*words, *made])
            return replay.result([*values, *made])
        if lasting and not site.may_repeat(words):
            return interpret()
        recorder = self.recorder = site.recorder(words)
        try:
            recorder.start(values)
            result = interpret()
            recorder.finish(result)
        finally:
            self.recorder = None
        return result

    def _run(self, plan: Plan | Replay, owners: list[Any], words: list[Any]) -> None:
        place = self.place
        for slot, array in enumerate(owners):
            if isinstance(array, HostArray):
                storage = movable(array)
                needless = storage.starts_as_zeros and slot in plan.overwritten and storage.is_new
                if needless and is_whole_storage(array):
                    storage.starts_as_zeros = False
                start, owners[slot] = storage.pointer(place, slot in plan.written)
                words[slot] = start + array.offset * array.dtype.size
        plan.launch(words, place.stream)

    def bind(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape = ()
    ) -> Call:
        """Check a call, ready to be lowered. No array moves, and nothing runs."""
        site, _, words = self._site(routine, args, keywords, over)
        return site.call(words)

    def _site(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> tuple[Site, list[Any], list[Any]]:
        device = self.place.device
        variants = self.settled.variants_of(routine) if self.settled else _fresh_variants(routine)
        values = [*args, *keywords.values()]
        for slot, value in enumerate(values):
            if isinstance(value, np.ndarray):
                values[slot] = from_numpy(value) if value.ndim else value[()]
        kinds, words = _survey(values, device)
        key = (device, *keywords, tuple(over), *kinds)
        site = variants.sites.get(key)
        if site is None:
            if min(over, default=0) < 0 or math.prod(filter(None, over)) >= 1 << 63:
                raise TileBasicError(f"OVER cannot make a grid of {' x '.join(map(str, over))}")
            described = list(map(_describe, values, words))
            site = Site(variants, described, list(keywords), tuple(over), device)
            remember(variants.sites, key, site)
        return site, values, words


def _survey(values: Sequence[Any], device: Device) -> tuple[list[Hashable], list[Any]]:
    """Each argument's kind, and its word."""
    kinds: list[Hashable] = []
    words = []
    for value in values:
        if isinstance(value, HostArray):
            word = address_on(device, value)
            strides = value.strides or (value.nesting, _fine(value).strides)
            kinds.append((value.dtype, value.shape, strides, value.readonly, word & 15))
            words.append(word)
        else:
            kinds.append(kind_of(value))
            words.append(value)
    return kinds, words


def _is_bare(value: Any) -> bool:
    """Whether an argument's kind and word say all that a FUNCTION can see of it but elements."""
    if isinstance(value, HostArray):
        return value.tile is None and value.pad is None and value.nesting is None
    return only_launches(value) if isinstance(value, Routine) else isinstance(value, _PLAIN)


def _fine(array: HostArray) -> HostArray:
    return array.fine if isinstance(array, NestedArray) else array


def _describe(value: Any, word: Any) -> Any:
    if not isinstance(value, HostArray):
        return value
    return Described(
        dtype=value.dtype,
        shape=_fine(value).shape,
        strides=_fine(value).strides,
        nesting=value.nesting,
        readonly=value.readonly,
        address=word,
    )


def _new_output(output: Described, zeroed: bool) -> HostArray:
    return HostArray(
        dtype=output.dtype,
        shape=output.shape,
        storage=new_storage(output.dtype, math.prod(output.shape), zeroed),
        offset=0,
        strides=output.strides,
        temporary=True,
    )
