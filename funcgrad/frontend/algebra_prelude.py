"""Products, fits and statistics of NumPy and SciPy, for lengths found at run time.

They are plain Python for the interpreter, as those of `array_prelude` are.
"""

# mypy: ignore-errors
# This is code for the interpreter, whose values have no static types.

import numpy as np

from funcgrad.frontend.kinds import Handler

_LETTERS = "abcdefghijklmnopqrstuvwxyz"
# The bound on the length of an array, which is known while tracing.
_longest = Handler(lambda view: view.map.shape[0])


def einsum(subscripts, *operands, optimize=False):
    """The operands are multiplied in turn, and each letter is summed once no later one has it."""
    if not isinstance(subscripts, str) or "." in subscripts or len(operands) < 2:
        return NotImplemented
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if any([len(set(own)) < len(own) for own in terms]):
        return NotImplemented
    if not arrow:
        output = "".join(sorted([x for x in set("".join(terms)) if inputs.count(x) == 1]))
    result, own = operands[0], terms[0]
    for k in tuple(range(1, len(operands))):
        needed = set(own + terms[k]) & set("".join(terms[k + 1 :]) + output)
        kept = output if k == len(operands) - 1 else "".join(sorted(needed))
        result, own = _contracted(result, own, operands[k], terms[k], kept), kept
    return result


def _contracted(first, first_letters, second, second_letters, output):
    letters = [*output, *sorted(set(first_letters + second_letters) - set(output))]
    factors = []
    for own, x in (first_letters, first), (second_letters, second):
        ordered = np.transpose(x, [own.index(letter) for letter in letters if letter in own])
        factors.append(np.expand_dims(ordered, [k for k, c in enumerate(letters) if c not in own]))
    terms = factors[0] * factors[1]
    return terms.sum(tuple(range(len(output), len(letters))), terms.dtype)


def tensordot(a, b, axes=2):
    a, b = np.asarray(a), np.asarray(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = [[x] if isinstance(x, int) else list(x) for x in pairs]
    first, second = _LETTERS[: a.ndim], list(_LETTERS[a.ndim : a.ndim + b.ndim])
    for own, other in zip(left, right, strict=True):
        second[other] = first[own]
    return np.asarray(einsum(first + "," + "".join(second), a, b))


def cross(a, b):
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        return NotImplemented
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def convolve(a, v, mode="full"):
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    shorter, longer = min(len(a), len(v)), max(len(a), len(v))
    first = {"full": 0, "same": (shorter - 1) // 2, "valid": shorter - 1}[mode]
    count = {"full": len(a) + len(v) - 1, "same": longer, "valid": longer - shorter + 1}[mode]
    return _convolved(a, v, first, count)


def correlate(a, v, mode="valid"):
    if mode != "same":
        return convolve(a, np.conj(np.asarray(v)[::-1]), mode)
    first = (len(v) - 1) // 2 if len(a) >= len(v) else len(a) // 2
    return _convolved(np.asarray(a), np.conj(np.asarray(v)[::-1]), first, max(len(a), len(v)))


def _convolved(a, v, first, count):
    """`count` elements of the full convolution."""
    if len(a) == 0 or len(v) == 0:
        raise ValueError("An empty array cannot be convolved.")
    if _longest(v) > _longest(a):
        return _convolved(v, a, first, count)
    positions = np.arange(count)[:, None] + first - np.arange(len(v))
    is_inside = (positions >= 0) & (positions < len(a))
    terms = a[np.where(is_inside, positions, 0)] * v
    return np.where(is_inside, terms, np.zeros(1, terms.dtype)).sum(1, terms.dtype)


def interp(x, xp, fp):
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp)
    fp = fp.astype(np.result_type(fp, np.float64))
    below = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    above = np.minimum(below + 1, len(xp) - 1)
    is_between = (x > xp[below]) & (above > below)
    slope = (fp[above] - fp[below]) / np.where(is_between, xp[above] - xp[below], 1.0)
    values = np.where(is_between, slope * (x - xp[below]) + fp[below], fp[below])
    return np.where(np.isnan(x) & (len(xp) > 1), x, values)[()]


def cov(m, y=None, rowvar=True, bias=False, ddof=None):
    rows = np.vstack([x if rowvar else np.transpose(x) for x in ([m] if y is None else [m, y])])
    rows = rows.astype(np.result_type(rows, np.float64))
    centred = rows - rows.mean(1, keepdims=True)
    lost = int(not bias) if ddof is None else ddof
    result = centred @ centred.conj().T / max(rows.shape[1] - lost, 0)
    return result.reshape(()) if len(result) == 1 else result


def corrcoef(x, y=None, rowvar=True):
    moments = cov(x, y, rowvar)
    if moments.ndim == 0 or moments.dtype.kind == "c":
        return NotImplemented
    spreads = np.sqrt(np.diag(moments))
    return np.clip(moments / spreads[:, None] / spreads, -1, 1)


def polyfit(x, y, deg):
    powers = np.asarray(x, float)[:, None] ** np.arange(deg, -1, -1)
    scales = np.sqrt((powers * powers).sum(0))
    fitted = np.linalg.lstsq(powers / scales, y, len(x) * np.finfo(float).eps)[0]
    return (fitted.T / scales).T


def logsumexp(a, axis=None, *, keepdims=False):
    a = np.asarray(a)
    if a.dtype.kind != "f":
        return NotImplemented
    top = a.max(axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(a - top).sum(axis, keepdims=keepdims)) + top.sum(axis, keepdims=keepdims)


def softmax(x, axis=None):
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def solve(a, b):
    return np.linalg.solve(a, b)


def solve_triangular(a, b, *, lower=False):
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


def norm(a, ord=None, axis=None, keepdims=False):
    return np.linalg.norm(a, ord, axis, keepdims)
