"""A stand-in for the part of CuPy that funcgrad uses, with two pretended GPUs.

As with CuPy, its arrays do not mix with NumPy's, and nothing but launches may happen during the
capture of a graph. New memory is full of junk. `CALLS` records how each function was called.
"""

import collections
import contextlib
import types

import numpy as np
import scipy.linalg
import scipy.special

from tests.backends.gpu.emulator import kernels

# Each as (name, number of positional arguments, keywords), for comparison with CuPy's signatures.
CALLS = set()
COUNTS = collections.Counter()
STATE = types.SimpleNamespace(device=0, capture=None, backwards=False)
_GUARD, _JUNK = 64, 0xFF


def _note(name, args=(), kwargs=()):
    assert STATE.capture is None, f"{name} is not allowed during a capture."
    CALLS.add((name, len(args), tuple(kwargs)))
    COUNTS[name] += 1


class Device:
    compute_capability = "emulated"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        self.previous, STATE.device = STATE.device, self.id

    def __exit__(self, *error):
        STATE.device = self.previous

    def synchronize(self):
        _note("cuda.Device.synchronize", [self])


class MemoryPointer:
    def __init__(self, values, start=0):
        self.values, self.start = values, start
        self.ptr = values.ctypes.data + start

    def __add__(self, count):
        return MemoryPointer(self.values, self.start + count)


def _unwrapped(x):
    assert not isinstance(x, np.ndarray), "CuPy takes no NumPy array here."
    if isinstance(x, tuple):
        return tuple(map(_unwrapped, x))
    if isinstance(x, ndarray):
        assert x.device.id == STATE.device, "The array is on another device."
        return x.values
    return x


def _wrapped(x):
    if isinstance(x, tuple):
        return tuple(map(_wrapped, x))
    if not isinstance(x, np.ndarray | np.generic):
        return x
    array = object.__new__(ndarray)
    array.values, array.device = np.asarray(x), Device(STATE.device)
    return array


def _on_device(name, function):
    def call(*args, **kwargs):
        _note(name, args, kwargs)
        with np.errstate(all="ignore"):
            return _wrapped(
                function(*_unwrapped(args), **{k: _unwrapped(kwargs[k]) for k in kwargs})
            )

    return call


class ndarray:
    guards = ()

    def __init__(self, shape, dtype, memptr):
        self.values = np.ndarray(shape, dtype, memptr.values, memptr.start)
        self.device = Device(STATE.device)

    shape = property(lambda self: self.values.shape)
    dtype = property(lambda self: self.values.dtype)
    data = property(lambda self: MemoryPointer(self.values))
    T = property(lambda self: _wrapped(self.values.T))
    real = property(lambda self: _wrapped(self.values.real))
    imag = property(lambda self: _wrapped(self.values.imag))

    def get(self):
        _note("ndarray.get", [self])
        return self.values.copy()

    def copy(self):
        return _wrapped(self.values.copy())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    @property
    def __cuda_array_interface__(self):
        return {**self.values.__array_interface__, "version": 3}

    def __dlpack__(self, **options):
        return self

    def __dlpack_device__(self):
        return 2, self.device.id


for _name in [
    "getitem",
    "setitem",
    "add",
    "sub",
    "mul",
    "rmul",
    "imul",
    "pow",
    "le",
    "abs",
    "invert",
]:
    setattr(ndarray, f"__{_name}__", _on_device("ndarray", getattr(np.ndarray, f"__{_name}__")))
for _name in ["all", "astype", "diagonal", "sum", "swapaxes"]:
    setattr(ndarray, _name, _on_device(f"ndarray.{_name}", getattr(np.ndarray, _name)))


def empty(shape, dtype):
    _note("empty", [shape, dtype])
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(nbytes + 2 * _GUARD, _JUNK, np.uint8)
    array = _wrapped(np.ndarray(shape, dtype, memory, _GUARD))
    array.guards = memory[:_GUARD], memory[_GUARD + nbytes :]
    return array


def asarray(a, dtype=None, order=None, *, blocking=False):
    _note("asarray", [a, dtype], ["order", "blocking"])
    if isinstance(a, np.ndarray):
        COUNTS["upload"] += 1
        return _wrapped(np.array(a, dtype, order=order or "K"))
    if not isinstance(a, ndarray):
        shared = types.SimpleNamespace(__array_interface__=a.__cuda_array_interface__, owner=a)
        return _wrapped(np.asarray(shared))
    return _wrapped(np.asarray(_unwrapped(a), dtype, order))


class RawModule:
    def __init__(self, *, path):
        self.module, self.device = kernels.Module(path), STATE.device

    def get_function(self, name):
        assert STATE.capture is None, "A kernel cannot be loaded during a capture."

        def launch(grid, block, args):
            assert self.device == STATE.device
            assert all(_unwrapped(x).flags.c_contiguous for x in args)
            addresses = [x.data.ptr for x in args]

            def run():
                self.module.launch(name, *grid, *block, addresses, STATE.backwards)

            if STATE.capture is not None:
                return STATE.capture.append(run)
            COUNTS["launch"] += 1
            run()
            edges = [guard for x in args for guard in x.guards]
            assert all((edge == _JUNK).all() for edge in edges), f"{name} wrote out of bounds."

        return launch


class Stream(contextlib.nullcontext):
    def __init__(self, *, non_blocking):
        super().__init__(self)

    def begin_capture(self):
        _note("cuda.Stream.begin_capture", [self])
        STATE.capture = []

    def end_capture(self):
        launches, STATE.capture = STATE.capture, None

        def replay():
            _note("cuda.Graph.launch", [self])
            for launch in launches:
                launch()

        return types.SimpleNamespace(launch=replay)


def _by_members(function):
    def batched(a, *others, **options):
        batch = a.shape[:-2]
        results = [function(a[i], *(x[i] for x in others), **options) for i in np.ndindex(batch)]
        return np.reshape(results, batch + results[0].shape)

    return batched


def _cholesky(a):
    """Like cuSOLVER's, it leaves a matrix that is not positive definite half done."""
    return np.tril(scipy.linalg.get_lapack_funcs("potrf", [a])(a, lower=True)[0])


def _solve_triangular(a, b, *, trans, lower, unit_diagonal, check_finite):
    solve = scipy.linalg.get_blas_funcs("trsm", [a])
    return solve(1, a, b, lower=lower, trans_a=trans, diag=unit_diagonal)


def _lu_factor(a, check_finite):
    return scipy.linalg.get_lapack_funcs("getrf", [a])(a)[:2]


def _irfft(a, n, axis, norm):
    edges = np.take(a, [0, -1][: 2 - n % 2], axis)
    assert not edges.imag.any(), "cuFFT's result is undefined for such input."
    return np.fft.irfft(a, n, axis, norm)


def _namespace(prefix, source, names="", **own):
    functions = {name: getattr(source, name) for name in names.split()} | own
    return {name: _on_device(prefix + name, function) for name, function in functions.items()}


def _compile(source, options):
    _note("cuda.compiler.compile_using_nvrtc", [source, options])
    return kernels.compile_source(source), None


def modules():
    """What to put in `sys.modules`."""
    space = types.SimpleNamespace
    cuda = space(
        Device=Device,
        Stream=Stream,
        compiler=space(compile_using_nvrtc=_compile),
        nvrtc=space(getVersion=lambda: (0, 0)),
        runtime=space(getDeviceCount=lambda: 2),
    )
    cholesky = _by_members(_cholesky)
    cupy = space(
        __version__="emulated",
        cuda=cuda,
        ndarray=ndarray,
        RawModule=RawModule,
        asarray=asarray,
        empty=empty,
        from_dlpack=lambda x: x.__dlpack__(),
        fft=space(**_namespace("fft.", np.fft, "fft ifft rfft", irfft=_irfft)),
        linalg=space(**_namespace("linalg.", np.linalg, "eigh eigvalsh qr svd", cholesky=cholesky)),
        **_namespace("", np, "argsort matmul where zeros"),
    )
    own = {"lu_factor": _lu_factor, "solve_triangular": _by_members(_solve_triangular)}
    linalg = _namespace("cupyx.scipy.linalg.", scipy.linalg, "lu_solve", **own)
    ufuncs = [name for name, value in vars(scipy.special).items() if isinstance(value, np.ufunc)]
    special = _namespace("cupyx.scipy.special.", scipy.special, " ".join(ufuncs))
    return {
        "cupy": cupy,
        "cupyx.scipy.linalg": space(__spec__=None, **linalg),
        "cupyx.scipy.special": space(__spec__=None, **special),
    }
