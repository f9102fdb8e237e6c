"""Makes small programs take the paths of large ones, with a guard page beside each buffer."""

import ctypes
import importlib
import math
import mmap
from collections import OrderedDict

import numpy as np

from funcgrad.backends.cpu import (
    arena,
    assembly,
    blocking,
    cache,
    executable,
    forwarding,
    interior,
    latency,
    linker,
    lookahead,
    routines,
    row_totals,
    schedule,
    short_loops,
    short_rows,
    streaming,
)
from funcgrad.backends.cpu.assembly import Variable, number
from funcgrad.backends.cpu.products import arrangement, axes, epilogue
from funcgrad.backends.cpu.products import plan as product_plan
from funcgrad.backends.cpu.rows import band_loop, bands, columns, heights, pivots, prefetching
from funcgrad.backends.cpu.tiling import axes as tiled_axes
from funcgrad.backends.cpu.tiling import loops, shapes
from funcgrad.compiler import in_place, overlap, simplifier, spectral_blocks
from funcgrad.core import disk_cache, remembered
from funcgrad.core.config import config
from funcgrad.core.system import C_LIBRARY, IS_WINDOWS
from funcgrad.primitives import contraction, searching
from funcgrad.primitives.linalg import lanes, spectral
from funcgrad.transforms import calls

# Only private pages count towards the fuzzer's limit on memory.
_PRIVATE = {} if IS_WINDOWS else {"flags": mmap.MAP_PRIVATE}


def _forbid(page):
    where = ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE)
    if IS_WINDOWS:
        no_access, earlier = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(*where, no_access, ctypes.byref(earlier))
    else:
        assert C_LIBRARY.mprotect(*where, 0) == 0


def guarded(shape, dtype, at_end):
    """An array of junk, one of whose ends touches a page that faults."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    inside = math.ceil(nbytes / mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        pages = mmap.mmap(-1, inside + 2 * mmap.PAGESIZE, **_PRIVATE)
    except OSError as error:
        raise MemoryError from error
    memory = np.frombuffer(pages, np.uint8)
    memory[:] = 0x7F
    for start in (0, mmap.PAGESIZE + inside):
        _forbid(memory.ctypes.data + start)
    first = mmap.PAGESIZE + (inside - nbytes) * at_end
    return memory[first : first + nbytes].view(dtype).reshape(shape)


def stress(monkeypatch, at_end):
    """Until `monkeypatch` is undone, nothing is cached and every kernel is split and guarded."""
    guard_buffers(monkeypatch, at_end)
    split_every_kernel(monkeypatch)


def forget_compiled_code(monkeypatch):
    monkeypatch.setattr(linker, "_recent", OrderedDict())
    monkeypatch.setattr(linker, "_callees", {})
    monkeypatch.setattr(cache, "read", lambda key: None)
    monkeypatch.setattr(cache, "write", lambda key, code: None)


def guard_buffers(monkeypatch, at_end):
    kept = []

    def place_buffers(frame, plan, buffers):
        if hasattr(frame, "chunk"):
            return arena.place_buffers(frame, plan, buffers)
        addresses, widths = {}, {}
        for buffer, slot in plan.slots.items():
            widths[slot] = max(widths.get(slot, 1), buffer.dtype.itemsize)
        for slot in set(plan.slots.values()):
            # BLAS needs aligned elements, and buffers of several dtypes share a slot.
            count = math.ceil(slot.nbytes / widths[slot])
            kept.append(guarded((count,), f"V{widths[slot]}", at_end))
            address = frame.function.convert("inttoptr", number(kept[-1].ctypes.data), "ptr")
            addresses[slot] = Variable(frame.function, address)
        frame.places.update({buffer: addresses[plan.slots[buffer]] for buffer in buffers})

    def call(self, arguments):
        given = [*arguments, *self.constants]
        arrays = [guarded(x.shape, x.dtype, at_end) for x in [*given, *self.output_types]]
        for array, contents in zip(arrays, given, strict=False):
            array[...] = contents
        status = (ctypes.c_int64 * 2)()
        self.code.entry((ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)), status)
        if status[0]:
            self.raise_failure(bytes(status))
        return [array.copy() for array in arrays[len(given) :]]

    monkeypatch.setattr(routines, "place_buffers", place_buffers)
    monkeypatch.setattr(executable.NativeExecutable, "__call__", call)
    forget_compiled_code(monkeypatch)


def split_every_kernel(monkeypatch):
    forget_compiled_code(monkeypatch)
    monkeypatch.setattr(schedule, "_FEWEST_CYCLES_IN_A_CHUNK", 4)
    monkeypatch.setattr(schedule, "_TERMS_IN_A_PIECE", 1)
    monkeypatch.setattr(row_totals, "_FEWEST_TERMS", 0)
    monkeypatch.setattr(row_totals, "_SHORTEST_ROW", 0)
    monkeypatch.setattr(schedule, "_TERMS_FOR_EACH_RESULT", 0)
    monkeypatch.setattr(schedule, "_CYCLES_FOR_EACH_COPY", 0)
    monkeypatch.setattr(interior, "_FEWEST_CYCLES_SAVED", 1e-9)
    monkeypatch.setattr(interior, "_SMALLEST_SHARE_SAVED", 0)
    monkeypatch.setattr(assembly, "_SHORTEST_PART", 1)
    monkeypatch.setattr(lanes, "FEWEST_MEMBERS", 1)
    monkeypatch.setattr(contraction, "_SMALLEST_NARROWED", 0)
    monkeypatch.setattr(spectral, "_SMALLEST_NARROWED", 0)
    block_every_product(monkeypatch)
    reshape_every_loop(monkeypatch)
    tile_every_loop(monkeypatch)
    for name in ("_SMALLEST_STREAMED", "_FEWEST_BYTES_IN_A_KERNEL", "_FEWEST_BYTES_IN_A_ROW"):
        monkeypatch.setattr(streaming, name, 64)
    treat_every_signal_as_long(monkeypatch)


def treat_every_signal_as_long(monkeypatch):
    """Small transforms go block by block, short searches by cells, and short chains are widened."""
    monkeypatch.setattr(spectral_blocks, "_SMALLEST_DIVIDED", 0)
    monkeypatch.setattr(spectral_blocks, "_WANTED_BLOCK", 256)
    monkeypatch.setattr(spectral_blocks, "_FEWEST_BLOCKS", 2)
    monkeypatch.setattr(lookahead, "_SMALLEST_FETCHED", 0)
    monkeypatch.setattr(searching, "_FEWEST_VALUES", 1)
    monkeypatch.setattr(searching, "_SHORTEST_TABLE", 2)
    monkeypatch.setattr(searching, "_GRIDS", ((4, 1), (1, 2)))
    monkeypatch.setattr(latency, "_FEWEST_WIDENED", 0)


def tile_every_loop(monkeypatch, tile_bytes=500):
    """The smallest loops are tiled across their steps, even where that gains nothing."""
    forget_compiled_code(monkeypatch)
    monkeypatch.setattr(loops, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(loops, "_LEAST_SAVED", 1)
    monkeypatch.setattr(tiled_axes, "_FEWEST_ITERATIONS_IN_A_RUN", 1)
    monkeypatch.setattr(shapes, "_TILE_BYTES", tile_bytes)
    monkeypatch.setattr(shapes, "_LARGEST_CACHED_STEP", 0)
    monkeypatch.setattr(shapes, "_SHORTEST_AXIS", 8)
    monkeypatch.setattr(shapes, "_FEWEST_UNITS", 4)
    monkeypatch.setattr(routines, "_FEWEST_BYTES_COPIED_BY_THREADS", 1000)
    monkeypatch.setattr(shapes, "_LEAST_EFFICIENCY", 0)
    monkeypatch.setattr(shapes, "_FARTHEST_REACH", 1)


def reshape_every_loop(monkeypatch):
    """The smallest kernels are cut into tiles and bands, and small arrays are transposed."""
    forget_compiled_code(monkeypatch)
    for name in ("_FEWEST_TRANSPOSED", "_FEWEST_UNROLLED", "_SMALLEST_TILED"):
        monkeypatch.setattr(blocking, name, 0)
    monkeypatch.setattr(blocking, "_TILE", (16, 8))
    monkeypatch.setattr(prefetching, "_SMALLEST_ARRAY", 0)
    monkeypatch.setattr(short_loops, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(forwarding, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(
        importlib.import_module("funcgrad.primitives.cumulative"), "_FEWEST_SWEPT_LINES", 5
    )
    monkeypatch.setattr(short_rows, "_FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(in_place, "_SMALLEST_ARRAY", 0)
    monkeypatch.setattr(overlap, "_FEWEST_ITERATIONS", 0)
    monkeypatch.setattr(band_loop, "_SHORTEST_PADDED_ROW", 0)
    monkeypatch.setattr(columns, "_SMALLEST_ARRAY", 0)
    monkeypatch.setattr(bands, "_FEWEST_CYCLES_IN_A_LOOP", 0)
    for name in ("_SMALLEST_ARRAY", "_SHORTEST_RUN", "_FEWEST_VECTORS_IN_A_STEP"):
        monkeypatch.setattr(heights, name, 0)
    monkeypatch.setattr(heights, "_LEAST_TRAFFIC_FOR_A_COPY", 0)
    monkeypatch.setattr(heights, "_USUAL_BANDS", 3)
    monkeypatch.setattr(heights, "_ROWS_FOR_EACH_OF_HALO", 1)
    monkeypatch.setattr(heights, "_CYCLES_FOR_EACH_BYTE", 1e9)
    monkeypatch.setattr(pivots, "_FEWEST_STEPS", 2)
    monkeypatch.setattr(pivots, "_SHARE_REHEARSED", 1 / 4)


def reshape_no_loop(monkeypatch):
    forget_compiled_code(monkeypatch)
    for name in ("blocked", "in_bands", "stored_by_columns", "updated_in_place"):
        monkeypatch.setattr(routines, name, lambda block: block)
    for name in ("forward_stores", "hold_short_arrays"):
        monkeypatch.setattr(routines, name, lambda block: [])


def block_every_product(monkeypatch):
    """Small products have several blocks and pieces, and are packed or streamed."""
    monkeypatch.setattr(axes, "_LONGEST_BLOCK", 20)
    monkeypatch.setattr(product_plan, "_COMPACT", 512)
    monkeypatch.setattr(product_plan, "_LARGE_CACHE", 2048)
    monkeypatch.setattr(product_plan, "_SMALL_CACHE", 2048)
    monkeypatch.setattr(product_plan, "_STREAMS", 6)
    monkeypatch.setattr(product_plan, "_FEWEST_BANDS_TO_PACK", 3)
    monkeypatch.setattr(arrangement, "_SMALLEST_SYMMETRIC", 5)
    monkeypatch.setattr(epilogue, "_SMALLEST_RESULT", 0)


def share_every_function(monkeypatch):
    """Every `jit` inside another is a unit of its own."""
    monkeypatch.setattr(calls, "_FEWEST_SHARED_EQUATIONS", 1)
    monkeypatch.setattr(calls, "_AMPLE_RATIO", 0)
    monkeypatch.setattr(simplifier, "_FEWEST_CALLED_EQUATIONS", 0)


def remember_every_program(monkeypatch):
    """Gives the cache, as a dict. A function that is traced again finds its programs promised."""
    entries = {}
    monkeypatch.setattr(config, "check_passes", False)
    monkeypatch.setattr(remembered, "_FEWEST_EQUATIONS", 1)
    monkeypatch.setattr(disk_cache, "read", entries.get)
    monkeypatch.setattr(disk_cache, "write", entries.__setitem__)
    return entries
