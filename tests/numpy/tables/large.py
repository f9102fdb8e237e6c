"""Cases too large for registers, with odd sizes, so that vector loops and threads are used."""

import numpy as np

from tests.numpy.tables.case import call, using

_random = np.random.default_rng(11)

SIGNAL = _random.normal(size=40_003)
FIELD = _random.normal(size=(131, 301))
POINTS = _random.normal(size=(5001, 3))
TABLE = np.cumsum(_random.uniform(0.5, 1, 301)) / 50 - 2
LABELS = _random.integers(0, 500, 40_003)
GAPS = np.where(FIELD > 1, np.nan, FIELD)

CASES = [
    call.std(FIELD, 0),
    call.var(POINTS, 1),
    call.nanstd(GAPS, 1),
    call.nanargmax(GAPS, 0),
    call.cov(POINTS, rowvar=False),
    call.corrcoef(FIELD),
    call.median(FIELD, 0),
    call.nanquantile(GAPS, [0.1, 0.77], 1),
    call.sort(SIGNAL),
    call.lexsort((SIGNAL, LABELS)),
    call.cumsum(FIELD, 0),
    call.gradient(FIELD, 0.1, TABLE, edge_order=2),
    call.trapezoid(FIELD, TABLE),
    call.diff(FIELD, 2, 0),
    call.unwrap(3 * FIELD),
    call.interp(SIGNAL, TABLE, FIELD[0]),
    call.searchsorted(TABLE, SIGNAL),
    call.isin(LABELS, LABELS[:99]),
    call.histogram(SIGNAL, 50),
    call.histogram(SIGNAL, TABLE, weights=np.cos(LABELS)),
    call.histogramdd(POINTS, 5),
    call.bincount(LABELS, SIGNAL, length=500).gives(np.bincount),
    call.unique(LABELS, True, True, True, size=500).gives(lambda x: np.unique(x, True, True, True)),
    call.nonzero(FIELD > 0, size=999).gives(lambda x: tuple(i[:999] for i in np.nonzero(x))),
    call.convolve(SIGNAL, TABLE[:5], "same"),
    call.correlate(SIGNAL, TABLE / 20, "full"),
    call.einsum("ij,kj,k->i", FIELD, FIELD / 50, FIELD[:, 0]),
    call.einsum("ni,nj->nij", POINTS, POINTS),
    call.einsum("ni,nj", POINTS, POINTS),
    call.cross(POINTS, POINTS[::-1]),
    call.kron(FIELD[:9], POINTS[:5]),
    call.polyval(TABLE[:9] / 9, SIGNAL),
    call.vander(SIGNAL / 3, 5),
    call.tile(POINTS, (2, 3)),
    call.repeat(FIELD, 3, 1),
    call.rot90(FIELD),
    call.triu(FIELD, 7),
    call.block([[FIELD, FIELD], [FIELD, FIELD]]),
    call.insert(SIGNAL, LABELS[:50], TABLE[:50]),
    call.delete(FIELD, LABELS[0] % np.array([301]), 1),
    call.take_along_axis(FIELD, np.argsort(FIELD, 0), 0),
    call.meshgrid(TABLE, FIELD[:, 0]),
    call.sinc(SIGNAL),
    call.logaddexp(SIGNAL, LABELS / 100),
    call.frexp(SIGNAL),
    call.gcd(LABELS, LABELS[::-1]),
    call.packbits(FIELD > 0, 1),
    using("piecewise", lambda xp, x: xp.piecewise(x, [x > 0], [xp.log, xp.exp]), SIGNAL),
]
