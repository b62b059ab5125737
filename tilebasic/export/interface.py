"""The C side of an export: its name, its parameters and its header."""

import ctypes
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.errors import TileBasicError
from tilebasic.runtime.words import ArrayKind, NumberKind
from tilebasic.semantics.dtypes import BOOL

BAD_ARGUMENT, RUN_TIME_ERROR, SYSTEM_ERROR = 1, 2, 3

# C's and C++'s keywords, and what their usual headers define as macros.
_TAKEN = frozenset(
    re.findall(
        r"\w+",
        """alignas alignof and asm assert auto bitand bitor bool break case catch char class compl
        complex concept const consteval constexpr constinit continue decltype default delete do
        double else enum errno explicit export extern false float for friend goto if imaginary
        inline int int64_t linux long main mutable namespace new noexcept noreturn not nullptr
        operator or private protected public register requires restrict return short signed sizeof
        static stderr stdin stdout stream struct switch template this throw true try typedef typeid
        typename typeof union unix unsigned using virtual void volatile while xor
        and_eq co_await co_return co_yield const_cast dynamic_cast not_eq or_eq reinterpret_cast
        static_assert static_cast std thread_local wchar_t xor_eq isfinite signbit
        DLTensor EOF I INFINITY NAN NULL""",
    )
)

_DLPACK = """\
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include("dlpack.h")
#include "dlpack.h"
#endif
#endif

#if !defined(DLPACK_DLPACK_H_) && !defined(TILEBASIC_DLTENSOR)
#define TILEBASIC_DLTENSOR
/* As much of DLPack as a caller needs. */
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code; uint8_t bits; uint16_t lanes; } DLDataType;
typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides; /* in elements, or NULL for row-major order */
  uint64_t byte_offset;
} DLTensor;
#endif
"""


class Parameter(NamedTuple):
    name: str
    kind: ArrayKind | NumberKind
    first: int  # its first word's place among the call's words
    example: list[int]  # its words in the call that is exported

    @property
    def is_flag(self) -> bool:
        return isinstance(self.kind, NumberKind) and self.kind.dtype is BOOL

    @property
    def c_type(self) -> str:
        if isinstance(self.kind, ArrayKind):
            return "DLTensor *"
        if self.is_flag:
            return "bool "
        return "double " if self.kind.dtype.is_float else "int64_t "


def function_name(path: str) -> str:
    name = os.path.basename(path)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise TileBasicError(
            f'"{name}" cannot be the name of a C function',
            hint='end the path with letters, digits and _, and no extension: "out/multiply"',
        )
    if name in _TAKEN or (os.name == "posix" and hasattr(ctypes.CDLL(None), name)):
        raise TileBasicError(f"C already has a meaning for {name}", hint=f"try {name}_kernel")
    return name


def header(name: str, source: str, runs_on: str, parameters: Sequence[Parameter]) -> str:
    """`source` is the definition's name, so like the others it holds nothing but a name."""
    spellings: list[str] = []
    for parameter in parameters:
        spelling = parameter.name.rstrip("%")
        while spelling in _TAKEN or spelling in spellings:
            spelling += "_"
        spellings.append(spelling)
    pairs = list(zip(parameters, spellings, strict=True))
    declared = ", ".join([*(p.c_type + spelling for p, spelling in pairs), "void *stream"])
    arrays = "".join(
        f" *   {spelling}: {p.kind.dtype}, ndim = {p.kind.rank}\n"
        for p, spelling in pairs
        if isinstance(p.kind, ArrayKind)
    )
    return f"""\
/* Written by TileBASIC's EXPORT. Link with {name}.o. */
#ifndef TILEBASIC_EXPORT_{name}
#define TILEBASIC_EXPORT_{name}

#include <stdbool.h>
#include <stdint.h>

{_DLPACK}
#ifdef __cplusplus
extern "C" {{
#endif

/* {source}, for {runs_on}.
{arrays} * It gives 0, or {BAD_ARGUMENT} for an argument that does not suit the code, \
{RUN_TIME_ERROR} for a run-time error,
 * and {SYSTEM_ERROR} for an error of the system or the driver. */
int {name}({declared});

/* Why this thread's last call failed, or "". The text lasts until its next call. */
const char *{name}_error(void);

#ifdef __cplusplus
}}
#endif
#endif
"""
