"""Showing how training goes: a progress bar, and logs for TensorBoard."""

from __future__ import annotations

import os
import sys
import time
from typing import Any, Self

import numpy as np

from funcgrad.errors import ShapeError

__all__ = ["TensorBoard"]

_BAR_WIDTH, _REDRAW_SECONDS = 24, 0.2


class ProgressBar:
    """One line on standard error."""

    def __init__(self, first: int, total: int):
        self._first, self._total = first, total
        self._start = time.monotonic()
        self._drawn = -float("inf")

    def draw(self, step: int, figures: dict[str, float], last: bool = False) -> None:
        now = time.monotonic()
        if now - self._drawn < _REDRAW_SECONDS and not last:
            return
        self._drawn = now
        bar = "#" * min(_BAR_WIDTH * step // self._total, _BAR_WIDTH)
        elapsed = now - self._start
        left = elapsed * (self._total - step) / max(step - self._first, 1)
        timing = f"{elapsed:.0f} s" if last else f"{left:.0f} s left"
        shown = "".join(f"  {name} {value:<9.4g}" for name, value in figures.items())
        line = f"\r[{bar:{_BAR_WIDTH}}] {step}/{self._total}{shown}  {timing:12}"
        print(line, end="\n" if last else "", file=sys.stderr, flush=True)


class TensorBoard:
    """Writes scalars, histograms and images to a folder that `tensorboard --logdir` reads."""

    def __init__(self, folder: str | os.PathLike[str]):
        try:
            import tensorboardX  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ImportError:
            raise ImportError(
                "Logs for TensorBoard need tensorboardX: pip install 'funcgrad[tensorboard]'."
            ) from None
        # As an absolute path, a name with a colon is not taken for a remote address.
        self._writer = tensorboardX.SummaryWriter(os.path.abspath(folder))

    def scalar(self, name: str, value: Any, step: int) -> None:
        self._writer.add_scalar(name, float(value), int(step))

    def histogram(self, name: str, values: Any, step: int) -> None:
        """The distribution of the finite values, or of their magnitudes if they are complex."""
        values = np.ravel(values)
        values = (abs(values) if np.iscomplexobj(values) else values)[np.isfinite(values)]
        if values.size:
            self._writer.add_histogram(name, values.astype(float), int(step))

    def image(self, name: str, pixels: Any, step: int) -> None:
        """A picture of shape (height, width) or (height, width, 1, 3 or 4).

        uint8 is shown as it is. Other values are stretched from their lowest to their highest.
        """
        pixels = np.asarray(pixels)
        if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
            raise ShapeError(
                f"An image is (height, width) or has 1, 3 or 4 channels last, not {pixels.shape}."
            )
        if pixels.dtype != np.uint8:
            finite = np.ma.masked_invalid(pixels.astype(float))
            pixels = (255 * (finite - finite.min()) / np.ma.ptp(finite)).filled(0).round()
        channels = np.atleast_3d(pixels).astype(np.uint8)
        self._writer.add_image(name, channels, int(step), dataformats="HWC")

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        """Finish writing. A `with` block does it too."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
