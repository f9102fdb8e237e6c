import mpmath
import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import pde
from tests.pde.manufactured import problem, wave
from tests.support import assert_matches, sample


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize(("size", "ndim"), [(9, 1), (8, 2), (8, 3)])
def test_fourier_derivatives_are_exact_for_waves(size, ndim, real):
    grid, _ = problem("periodic", size, ndim)
    fourier, x, factor = pde.Fourier(grid, real), grid.coordinates, 1 if real else 1 + 2j
    for axis, n in np.ndindex(ndim, 4):
        found = fourier.derivative(factor * wave(x), n, axis=axis)
        assert_matches(found, factor * wave(x, axis, n), atol=1e-10)
    exact = factor * sum(wave(x, axis, 2) for axis in range(ndim))
    assert_matches(fg.jit(fourier.laplacian)(factor * wave(x)), exact, atol=1e-10)


def test_the_shortest_wave_has_no_slope():
    fourier = pde.Fourier(pde.Grid((4, 6), periodic=True))
    u = np.outer([1, -1, 1, -1], sample(6)).astype("float32")
    assert_matches(fourier.derivative(u, axis="x"), np.zeros_like(u))


@pytest.mark.parametrize("size", [12, 13, 14])
def test_a_dealiased_product_is_the_truncated_exact_one(size):
    fourier = pde.Fourier(pde.Grid(size, periodic=True))
    spectrum = fourier.dealias(fourier.forward(sample(size)))
    kept = (size - 1) // 3 + 1
    exact = np.fft.rfft(np.fft.irfft(spectrum, 4 * size) ** 2)[:kept] * 4
    found = fourier.dealias(fourier.forward(fourier.inverse(spectrum) ** 2))
    assert_matches(found, np.pad(exact, (0, size // 2 + 1 - kept)))


@pytest.mark.parametrize("size", [2, 3, 8, 9])
def test_chebyshev_is_exact_for_polynomials(size, run):
    chebyshev, polynomial = pde.Chebyshev(size, (0.5, 2)), np.polynomial.Polynomial(sample(size))
    x = chebyshev.points
    assert (x[0], x[-1]) == (0.5, 2)
    for n in range(3):
        found = run(lambda u, n=n: chebyshev.derivative(u, n, axis=0), polynomial(x)[:, None])
        assert_matches(found[:, 0], polynomial.deriv(n)(x), atol=1e-9)
    assert chebyshev.weights @ polynomial(x) == pytest.approx(polynomial.integ(lbnd=0.5)(2))


def test_etdrk4_is_of_fourth_order():
    linear = np.array([0, -1e-9, -3, 5j])

    def exact(t):
        return (1 + 0.5j) * np.cos(2 * t + np.arange(4))

    def nonlinear(t, v):
        return 2 * exact(t + np.pi / 4) - linear * exact(t) + v**2 - exact(t) ** 2

    def error(steps):
        step, v = pde.etdrk4(linear, nonlinear, 1 / steps), exact(0)
        for i in range(steps):
            v = step(i / steps, v)
        return np.abs(v - exact(1))

    np.testing.assert_allclose(np.log2(error(32) / error(64)), 4, atol=0.2)


@pytest.mark.parametrize("rate", [1e-30, -1e-5, -0.99, 0.99, -1.01, -40.0, -1e8])
def test_etdrk4_is_exact_for_quadratic_forcing_and_so_is_its_derivative(rate):
    def exact(z):
        return mpmath.exp(z) + 2 * (mpmath.expm1(z) - z - z**2 / 2) / z**3

    def stepped(z):
        return pde.etdrk4(z, lambda t, v: fnp.full_like(v, t**2), 1.0)(0.0, 1.0)

    with mpmath.workdps(200):
        expected = [float(mpmath.diff(exact, mpmath.mpf(rate), n)) for n in (0, 1)]
    np.testing.assert_allclose(fg.value_and_grad(stepped)(rate), expected, rtol=1e-12)
