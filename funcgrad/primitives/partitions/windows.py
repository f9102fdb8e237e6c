"""Partition rules of the primitives that shift elements along an axis. Their reach is the halo."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.boxes import NOWHERE, Box, Positions, box_shape, box_size, run, union, whole_box
from funcgrad.core.types import Shape, consecutive_spans
from funcgrad.primitives.partitions.base import FEW_RUNS, Partition, replaced, taken

if TYPE_CHECKING:
    from funcgrad.primitives.sliding import Sliding
    from funcgrad.primitives.windows import Window


def _places_in(span: range, positions: Positions) -> Positions:
    """Each `i` for which `span[i]` is among the positions."""
    if span.step == 1:
        return (positions & run(span.start, span.stop)).moved(-span.start)
    if span.step > 0:
        starts, stops = (
            -((span.start - x) // span.step) for x in (positions.starts, positions.stops)
        )
    else:
        starts, stops = (
            (span.start - x) // -span.step + 1 for x in (positions.stops, positions.starts)
        )
    return Positions.of_runs(np.maximum(starts, 0), np.minimum(stops, len(span)))


def _reach_of(span: range, places: Positions) -> Positions:
    """The positions `span[i]` for these `i`, and all between them if the span has gaps."""
    if span.step == 1:
        return places.moved(span.start)
    if span.step == -1:
        return Positions(span.start + 1 - places.edges[::-1])
    ends = span[places.hull.start], span[places.hull.stop - 1]
    return run(min(ends), max(ends) + 1)


class _RunByRun(Partition):
    """Along its `run_axes` it works on one run of positions at a time.

    A periodic halo gives a box a run at each end of an axis, and what lies between is left out.
    """

    run_axes: Sequence[int]

    def run_needs(self, box: Box) -> list[Box]:
        """`needs`, for a box that has single runs there."""
        raise NotImplementedError

    def run_block(self, box: Box, blocks: Sequence[Array]) -> Array:
        """`compute`, for such a box."""
        raise NotImplementedError

    def widened(self, box: Box) -> Box:
        for axis in self.run_axes:
            if axis >= self.result_axes or box[axis].run_count > FEW_RUNS:
                box = replaced(box, axis, box[axis].filled())
        return box

    def _broken_axis(self, box: Box) -> int | None:
        return next((axis for axis in self.run_axes if box[axis].run_count > 1), None)

    def needs(self, box: Box) -> list[Box]:
        if (axis := self._broken_axis(box)) is None:
            return self.run_needs(box)
        return list(map(_around_all, *map(self.needs, _by_runs(box, axis))))

    def compute(self, box: Box, blocks: Sequence[Array]) -> list[Array]:
        if (axis := self._broken_axis(box)) is None:
            return [self.run_block(box, blocks)]
        held, results = self.needs(box), list[Array]()
        for part in _by_runs(box, axis):
            results += self.compute(part, list(map(taken, blocks, held, self.needs(part))))
        return [ops.concatenate(results, axis)]


def _by_runs(box: Box, axis: int) -> list[Box]:
    return [replaced(box, axis, run(span.start, span.stop)) for span in box[axis].runs()]


def _around_all(*boxes: Box) -> Box:
    return tuple(map(union, zip(*filter(box_size, boxes), strict=True))) or boxes[0]


class _WindowPartition(_RunByRun):
    is_cheap = True

    def __init__(self, shape: Shape, window: Window):
        self.shape, self.result_axes, self.window = shape, len(shape), window
        self.run_axes = [axis for axis, span in enumerate(window) if abs(span.step) > 1]


class SlicePartition(_WindowPartition):
    sources = (0,)

    def run_needs(self, box: Box) -> list[Box]:
        return [tuple(map(_reach_of, self.window, box))]

    def offer(self, operand: int, box: Box) -> Box:
        return tuple(map(_places_in, self.window, box))

    def run_block(self, box: Box, blocks: Sequence[Array]) -> Array:
        pairs = zip(blocks[0].shape, self.window, strict=True)
        return ops.read_window(blocks[0], tuple(range(n)[:: span.step] for n, span in pairs))


class UpdatePartition(_WindowPartition):
    sources = (0, 1)

    def run_needs(self, box: Box) -> list[Box]:
        inner = tuple(map(_places_in, self.window, box))
        is_overwritten = box_shape(inner) == box_shape(box)
        return [(NOWHERE,) * len(box) if is_overwritten else box, inner]

    def offer(self, operand: int, box: Box) -> Box:
        return tuple(map(_reach_of, self.window, box)) if operand else box

    def run_block(self, box: Box, blocks: Sequence[Array]) -> Array:
        x, update = blocks
        if not update.size:
            return x
        window = []
        for span, own, inner in zip(self.window, box, self.run_needs(box)[1], strict=True):
            reach = _reach_of(span, inner)
            first = int(own.count_below(reach.hull.start))
            window.append(range(first, first + reach.size)[:: span.step])
        x = x if x.size else ops.zeros(x.type.with_shape(box_shape(box)))
        return ops.update_window(x, update, tuple(window))


class JoinPartition(Partition):
    """The result is `spans` of the `sources`, one after the other along `axis`."""

    is_cheap = joins = True

    def __init__(self, shape: Shape, axis: int, sources: Sequence[int], spans: Sequence[range]):
        self.shape, self.result_axes, self.axis, self.sources = shape, len(shape), axis, sources
        self._moves = list(zip(spans, consecutive_spans(map(len, spans)), strict=True))

    def needs(self, box: Box) -> list[Box]:
        own = box[self.axis]
        return [
            replaced(box, self.axis, _places_in(target, own).moved(source.start))
            for source, target in self._moves
        ]

    def offer(self, operand: int, box: Box) -> Box:
        return replaced(box, self.axis, box[self.axis].moved(self._moves[operand][1].start))

    def compute(self, box: Box, blocks: Sequence[Array]) -> list[Array]:
        return [ops.concatenate([block for block in blocks if block.size], self.axis)]


class RollPartition(JoinPartition):
    joins = False

    def __init__(self, shape: Shape, axis: int, shift: int):
        length, self.shift = shape[axis], shift
        super().__init__(
            shape, axis, (0, 0), [range(length - shift, length), range(length - shift)]
        )

    def _has_whole_lines(self, box: Box) -> bool:
        return box[self.axis].size == self.shape[self.axis]

    def needs(self, box: Box) -> list[Box]:
        if self._has_whole_lines(box):
            return [box, replaced(box, self.axis, NOWHERE)]
        return super().needs(box)

    def offer(self, operand: int, box: Box) -> Box:
        return box

    def compute(self, box: Box, blocks: Sequence[Array]) -> list[Array]:
        if self._has_whole_lines(box):
            return [ops.roll(blocks[0], self.shift, self.axis)]
        return super().compute(box, blocks)


class PatchesPartition(_RunByRun):
    sources = (0,)
    is_cheap = True

    def __init__(self, shape: Shape, axis: int, sliding: Sliding):
        self.shape, self.result_axes, self.axis, self.sliding = shape, len(shape), axis, sliding
        self.run_axes = axis, axis + 1

    def run_needs(self, box: Box) -> list[Box]:
        (_, stride, gap), axis = self.sliding, self.axis
        windows, taps = box[axis].hull, box[axis + 1].hull
        reach = run(windows[0] * stride + taps[0] * gap, windows[-1] * stride + taps[-1] * gap + 1)
        return [(*box[:axis], reach, *box[axis + 2 :])]

    def offer(self, operand: int, box: Box) -> Box:
        middle, stride = self.sliding.reach // 2, self.sliding.stride
        middles = range(middle, middle + self.shape[self.axis] * stride, stride)
        windows = _places_in(middles, box[self.axis])
        return replaced(box, self.axis, windows, run(0, self.sliding.taps))

    def run_block(self, box: Box, blocks: Sequence[Array]) -> Array:
        sliding = self.sliding._replace(taps=box[self.axis + 1].size)
        return ops.patches(blocks[0], self.axis, sliding)


class CorrelationPartition(_RunByRun):
    """The taps are summed over. They are split in the gradient of a kernel, where they are many."""

    sources = (0, 1)

    def __init__(self, result: Shape, taps: Shape, inside: Window, correlate: Callable[..., Array]):
        self.shape, self.result_axes, self.combine = result + taps, len(result), ops.reduce_sum
        self._batch, self._inside, self._correlate = len(result) - len(taps), inside, correlate
        self.run_axes = range(self._batch, len(self.shape))

    def run_needs(self, box: Box) -> list[Box]:
        shared, taps = box[: self._batch], box[self.result_axes :]
        pairs = zip(box[self._batch : self.result_axes], taps, strict=True)
        reach = (run(x.hull.start + y.hull.start, x.hull.stop + y.hull[-1]) for x, y in pairs)
        return [(*shared, *reach), (*shared, *taps)]

    def offer(self, operand: int, box: Box) -> Box:
        work = list(box[: self._batch] + whole_box(self.shape[self._batch :]))
        for axis in range(self._batch, self.result_axes):
            shorter, longer = sorted(
                [axis + self.result_axes - self._batch, axis], key=self.shape.__getitem__
            )
            if operand:
                work[axis + self.result_axes - self._batch] = box[axis]
            else:
                work[longer] &= box[axis].moved(-(self.shape[shorter] // 2))
        return tuple(work)

    def run_block(self, box: Box, blocks: Sequence[Array]) -> Array:
        pairs = zip(self._inside, self.run_needs(box)[0][self._batch :], strict=False)
        inside = tuple((own & run(span.start, span.stop)).within(own).hull for span, own in pairs)
        return self._correlate(*blocks, inside=inside)
