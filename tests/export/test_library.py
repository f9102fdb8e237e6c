"""`save_library`, called from C, C++ and Fortran."""

import collections
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.errors import ArgumentError, ExportError
from funcgrad.scipy import integrate, optimize, special
from tests.export.libraries import Library, dependencies, library_of, needs_compilers, output_of

pytestmark = needs_compilers
rng = np.random.default_rng(0)


def numbers_in(text):
    return np.array(text.split(), float)


def chain(rates):
    """What is left at t = 1 of the second member of a decay chain. A fast first rate is stiff."""

    def slopes(t, y):
        return fnp.array([-rates[0] * y[0], rates[0] * y[0] - rates[1] * y[1]])

    options = {"method": "Radau", "t_eval": np.ones(1), "rtol": 1e-9, "atol": 1e-13}
    return integrate.solve_ivp(slopes, (0, 1), np.array([1.0, 0.0]), **options).y[1, 0]


def exact_chain(fast, slow):
    value = fast / (fast - slow) * np.exp(-slow)
    return [value, -value * slow / (fast * (fast - slow)), value * (1 / (fast - slow) - 1)]


@pytest.fixture(scope="module")
def stiff(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stiff")
    library_of(fg.value_and_grad(chain), [np.ones(2)], folder)
    return folder


@pytest.mark.slow
def test_the_gradient_of_a_stiff_solve_from_c_on_threads(stiff):
    source = """
        #include <pthread.h>
        #include <stdio.h>
        #include "model.h"

        static void *work(void *record) {
            double *numbers = record;
            for (int repeat = 0; repeat < 20; repeat++)
                if (model(numbers, numbers + 2, numbers + 3)) return record;
            return NULL;
        }

        int main(void) {
            pthread_t threads[4];
            double records[4][5] = {{1e3, 1}, {1e4, 2}, {1e5, 3}, {1e6, 4}};
            for (int n = 0; n < 4; n++) pthread_create(threads + n, NULL, work, records[n]);
            for (int n = 0; n < 4; n++) {
                void *failure;
                if (pthread_join(threads[n], &failure) || failure) return 1;
                for (int k = 2; k < 5; k++) printf("%.17g ", records[n][k]);
            }
            return 0;
        }
    """
    found = numbers_in(output_of(stiff, "main.c", source, "-pthread")).reshape(4, 3)
    expected = [exact_chain(100 * 10.0**n, n) for n in (1, 2, 3, 4)]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-15)


@pytest.mark.slow
def test_the_gradient_of_a_stiff_solve_from_fortran_that_traps_nans(stiff):
    source = """
        program main
          use model_module
          implicit none
          double precision :: results(3, 4)
          integer :: n
          !$omp parallel do num_threads(4)
          do n = 1, 4
            if (model([1d4, dble(n)], results(1, n), results(2:3, n)) /= 0) error stop
          end do
          print *, results
          stop
        end program
    """
    found = output_of(stiff, "main.f90", source, "-fopenmp", "-ffpe-trap=invalid,zero,overflow")
    expected = [exact_chain(1e4, n) for n in (1, 2, 3, 4)]
    np.testing.assert_allclose(numbers_in(found).reshape(4, 3), expected, rtol=1e-6)


@pytest.mark.slow
def test_a_trained_network_from_c_and_fortran(tmp_path):
    def truth(x):
        return np.stack([x[:, 0] * x[:, 1], np.sin(x[:, 0]), x[:, 1]], 1)

    inputs, network = rng.uniform(-1, 1, (200, 2)), fg.nn.MLP([2, 24, 3], key=fg.random.key(0))
    optimizer, targets = fg.optim.adam(0.02), truth(inputs)

    def step(_, carry):
        network, state = carry
        slopes = fg.grad(lambda network: fnp.mean((network(inputs) - targets) ** 2))(network)
        updates, state = optimizer.update(slopes, state, network)
        return fg.optim.apply_updates(network, updates), state

    network, _ = fg.lax.fori_loop(0, 600, step, (network, optimizer.init(network)))
    x = (np.arange(8).reshape(4, 2) - 4) / 8
    fg.export.export(lambda x: network(x))(x).save(tmp_path / "network.fgx")
    library = Library(fg.export.load(tmp_path / "network.fgx"), tmp_path)
    assert dependencies(library.path) <= {"libc", "libm"}
    hidden, last = ([np.asarray(each.weight), np.asarray(each.bias)] for each in network.layers)
    expected = np.tanh(x @ hidden[0] + hidden[1]) @ last[0] + last[1]
    np.testing.assert_allclose(expected, truth(x), atol=0.05)
    in_c = """
        #include <stdio.h>
        #include "model.h"
        int main(void) {
            double x[MODEL_ARG0_SIZE], y[MODEL_RESULT0_SIZE];
            for (int n = 0; n < MODEL_ARG0_SIZE; n++) x[n] = (n - 4) / 8.0;
            if (model(x, y)) return 1;
            for (int n = 0; n < MODEL_RESULT0_SIZE; n++) printf("%.17g ", y[n]);
            return 0;
        }
    """
    in_fortran = """
        use model_module
        double precision :: x(2, 4), y(3, 4)
        x = reshape([((n - 4) / 8d0, n = 0, 7)], shape(x))
        if (model(x, y) /= 0) error stop
        print *, ((y(k, n), k = 1, 3), n = 1, 4)
        end
    """
    for file, source in (("main.c", in_c), ("main.f90", in_fortran)):
        found = numbers_in(output_of(tmp_path, file, source))
        np.testing.assert_allclose(found, expected.ravel(), rtol=0, atol=1e-14)


def test_every_dtype_and_any_key_in_all_three_languages(tmp_path):
    keys = ["*/ #error \\", "a\n end module", "??/", "x" * 300, 'é" /*', "\n!$omp", "z", "zz"]
    dtypes = ["bool", "int8", "uint16", "int64", "float32", "float64", "complex64", "complex128"]
    arguments = {key: np.ones((), dtype) for key, dtype in zip(sorted(keys), dtypes, strict=True)}
    library = library_of(
        lambda tree: list(map(fnp.square, fg.tree.leaves(tree)[1:])), [arguments], tmp_path
    )
    values = [True, 3, 200, 2**31, 1.5, 2.5, 1j, 1 + 2j]
    found = library(*map(np.array, values, dtypes))
    assert found == [value**2 for value in values[1:]]
    in_fortran = """
        use iso_c_binding
        use model_module
        integer(c_int8_t) :: a
        integer(c_int16_t) :: b
        integer(c_int64_t) :: c
        real :: d
        double precision :: e
        complex :: f
        complex(c_double_complex) :: g
        if (model(.true._c_bool, 3_c_int8_t, 4_c_int16_t, 5_c_int64_t, 6.0, 7d0, (0.0, 1.0), &
                  (1d0, 2d0), a, b, c, d, e, f, g) /= 0) error stop
        print *, a, b, c, d, e, real(f), aimag(g)
        end
    """
    found = numbers_in(output_of(tmp_path, "main.f90", in_fortran, "-cpp"))
    assert found.tolist() == [9, 16, 25, 36, 49, -1, 4]
    source = '#include <stdio.h>\n#include "model.h"\nint main(void) { puts(model_error(0)); }\n'
    for file in ("main.c", "main.cpp"):
        assert output_of(tmp_path, file, source) == "There is no error.\n"


def test_an_error_has_its_number_its_culprit_and_its_line(tmp_path):
    def pick(x, index):
        return x[index]

    library = library_of(pick, [np.ones(3), 0], tmp_path)
    line = pick.__code__.co_firstlineno + 1

    def attempt(index):
        for _ in range(200):
            with pytest.raises(RuntimeError, match=rf"(?s){index} is out.*test_library.py:{line}"):
                library(np.ones(3), index)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, [7, 8, -9, 2**62]))
    assert library([4.0, 5, 6], -1) == [6]
    assert library.text(-1) == library.text(99) == b"There is no error with this number."
    source = """
        use iso_c_binding
        use model_module
        double precision :: y
        print '(a)', model_error(model([1d0, 2d0, 3d0], 12_c_int64_t, y))
        end
    """
    assert "12 is out of" in output_of(tmp_path, "main.f90", source)
    assert str(tmp_path).encode() not in library.path.read_bytes()


def test_any_container_gives_its_leaves(tmp_path):
    pair = collections.namedtuple("Pair", "matrix scale")
    given = pair(np.diag([3.0, -1.0]), 2.0)
    library = library_of(lambda x: fnp.linalg.slogdet(x.matrix * x.scale), [given], tmp_path)
    assert library(*given) == pytest.approx([-1, np.log(12)])
    assert "result.logabsdet" in (tmp_path / "model.h").read_text()


def test_a_check_is_an_error_with_a_number(tmp_path):
    def f(x):
        fg.debug.check(x >= 0, "x must not be negative, but is {}", x)
        return fnp.sqrt(x)

    library = library_of(f, [np.ones(2)], tmp_path)
    assert library(np.array([4.0, 9.0]))[0].tolist() == [2, 3]
    with pytest.raises(RuntimeError, match=r"negative, but is \?\n  at test_library.py:\d+"):
        library(np.array([4.0, -9.0]))
    assert dependencies(library.path) <= {"libc", "libm"}


def test_imperative_code_asserts_and_raises(tmp_path):
    @fg.imperative
    def total(x):
        assert x[0] > 0, "it must begin above zero"
        for each in x:
            if each < 0:
                raise ValueError(f"{each} is negative")
        return x.sum()

    library = library_of(total, [np.ones(2)], tmp_path)
    assert library(np.array([4.0, 9.0])) == [13]
    with pytest.raises(RuntimeError, match="AssertionError: it must begin above zero"):
        library(np.array([0.0, 9.0]))
    with pytest.raises(RuntimeError, match=r"raised an exception.\n  at test_library.py"):
        library(np.array([4.0, -9.0]))


def test_a_message_stays_text(tmp_path):
    what, fix = '"); abort(); /* %s %n {{}} \\ ??/ é {}', "\\x00 */\n#error"

    def checked(n):
        return fg.primitives.checked(n, n > 0, ArgumentError, what, fix)

    with pytest.raises(RuntimeError) as caught:
        library_of(checked, [1], tmp_path)(-5)
    assert str(caught.value).startswith(what.format(-5)) and str(caught.value).endswith(fix)


def test_pointers_that_overlap_or_are_null(tmp_path):
    def step(u, nothing):
        return u[::-1] + fnp.roll(u, 1), u.sum()

    u, total = rng.normal(size=1000), np.empty(())
    library, expected = library_of(step, [u, np.ones(0)], tmp_path), u[::-1] + np.roll(u, 1)
    assert library.status(u, None, u, total) == 0
    np.testing.assert_array_equal(u, expected)
    assert library.status(u, None, u, None) == 1 and b"Pointer 4 is null" in library.text(1)
    assert library.status(u, None, expected, expected[999:]) == 1


def test_a_lack_of_memory_is_an_error(tmp_path):
    def huge(x):
        return fnp.cumsum(fnp.sin(x * fnp.arange(2**39))[::-1])[x.astype(int)]

    with pytest.raises(RuntimeError, match=r"Unable to allocate \d{13,} bytes"):
        library_of(huge, [1.0], tmp_path)(1.0)


@pytest.mark.slow
def test_lapack_and_blas_from_threads(tmp_path):
    def algebra(module, a):
        linalg, positive = module.linalg, a @ a.T + np.eye(40)
        z = a + 1j * a.T
        # Our own kernels do these products, so only this solve calls BLAS.
        substitute = (fg.scipy if module is fnp else scipy).linalg.solve_triangular
        return [
            substitute(positive, a),
            *(linalg.solve(a, a[0]), linalg.cholesky(positive), linalg.eigh(positive)[0]),
            *(linalg.svd(a)[1], abs(linalg.qr(a)[1]), module.sort(abs(linalg.eigvals(a)))),
            *(z @ z, linalg.slogdet(z)[1], linalg.inv(positive.astype("float32"))),
        ]

    matrices = rng.normal(size=(4, 40, 40))
    library = library_of(lambda a: algebra(fnp, a), matrices[:1], tmp_path)
    assert dependencies(library.path) == {"libc", "libm", "liblapack", "libblas"}
    with ThreadPoolExecutor(4) as pool:
        for a, results in zip([*matrices] * 3, pool.map(library, [*matrices] * 3), strict=True):
            for found, expected in zip(results, algebra(np, a), strict=True):
                tolerance = 1e-5 if found.dtype == np.float32 else 1e-10
                np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    assert np.isnan(library(np.full((40, 40), np.nan))[3]).all()


@pytest.mark.slow
def test_a_stack_of_small_matrices_takes_its_routines_along(tmp_path):
    stack = rng.normal(size=(100, 3, 3))
    stack[7] = 1
    library = library_of(lambda a: list(fnp.linalg.eigh(a)), [stack], tmp_path)
    values, vectors = library(stack)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(stack), atol=1e-14)
    np.testing.assert_allclose(abs(vectors[8:]), abs(np.linalg.eigh(stack)[1][8:]), atol=1e-12)


@pytest.mark.slow
def test_a_stiff_solve_on_a_grid_takes_the_sparse_solver_along(tmp_path):
    n = 200
    mode = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

    def middle(rate):
        options = {"method": "BDF", "t_eval": np.ones(1), "rtol": 1e-8, "atol": 1e-12}
        slopes = lambda t, u: rate * fnp.diff(fnp.pad(u, 1), 2)  # noqa: E731
        return integrate.solve_ivp(slopes, (0, 1), mode, **options).y[100, 0]

    library = library_of(fg.value_and_grad(middle), [1.0], tmp_path)
    assert b"sparse.factor" in library.path.read_bytes()
    decay = 2 - 2 * np.cos(np.pi / (n + 1))
    value = mode[100] * np.exp(-4000 * decay)
    np.testing.assert_allclose(library(4000.0), [value, -decay * value], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1.0, 0.6 + 0.8j])
def test_sparse_systems_that_need_every_exchange_of_rows(tmp_path, unit):
    n = 306
    pattern = scipy.sparse.diags_array([1.0] * 5, offsets=[-17, -1, 0, 1, 17], shape=(n, n)).tocsr()
    rows, columns = pattern.nonzero()

    def solutions(values, b):
        factors = fg.sparse.factor(fg.sparse.CSR((values, columns, pattern.indptr), (n, n)))
        return factors.solve(b), factors.solve(b, "T")

    b, local = np.cos(np.arange(n)) * unit, np.random.default_rng(1)
    library = library_of(solutions, [pattern.data * unit, b], tmp_path)
    # In the second matrix each row has its one large entry far from the diagonal.
    for partners in (rows, np.where(rows // 17 % 2, rows - 17, rows + 17)):
        values = ((columns == partners) + 1e-15 * local.normal(size=len(rows))) * unit
        dense = scipy.sparse.coo_array((values, (rows, columns))).toarray()
        expected = np.linalg.solve(dense, b), np.linalg.solve(dense.T, b)
        np.testing.assert_allclose(library(values, b), expected, rtol=0, atol=1e-12)
    assert np.isnan(library(np.where(rows == 5, 0, values), b)).all()


def has_level(level):
    from numpy._core._multiarray_umath import __cpu_features__

    return platform.machine() == "x86_64" and __cpu_features__[level]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"cpu": "native", "openmp": True}, {"cpu": "x86-64-v3"} if has_level("AVX2") else {}],
)
def test_sorts_transforms_products_and_loops_on_each_processor(tmp_path, options):
    weights = rng.normal(size=(300, 70))

    def work(module, x):
        order = module.argsort(module.round(4 * x[0]), stable=True)
        waves = module.fft.irfft(module.fft.rfft(x[:5]) ** 2), module.fft.fft(x[0, :97])
        sums = module.tanh(x @ weights).sum(0), module.floor(module.exp(x)).sum()
        return order, module.sort(x.ravel()), *waves, *sums

    x = rng.normal(size=(400, 300))
    library = library_of(lambda x: work(fnp, x), [x], tmp_path, **options)
    assert dependencies(library.path) == {"libc", "libm", *["libgomp"] * ("openmp" in options)}
    for found, expected in zip(library(x), work(np, x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11)


@pytest.mark.slow
def test_a_loop_in_tiles(tmp_path):
    def step(module, u):
        return (u + module.roll(u, 1, 0) + module.roll(u, -1, 1)) / 3

    def run(u):
        return fg.lax.fori_loop(0, 40, lambda _, u: step(fnp, u), u)

    expected = start = rng.normal(size=(600, 500))
    for _ in range(40):
        expected = step(np, expected)
    assert "@tiles" in fg.jit(run, backend="cpu").lower(start).as_text()
    (found,) = library_of(run, [start], tmp_path, openmp=True)(start)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_random_numbers_and_optimisers(tmp_path):
    def work(seed, a):
        normal, gamma, poisson = fg.random.split(fg.random.key(seed), 3)
        draws = fg.random.normal(normal, (2000,)), fg.random.gamma(gamma, a, (2000,))
        best = optimize.minimize(
            lambda x: (a - x[0]) ** 2 + 9 * (x[1] - x[0] ** 2) ** 2, np.ones(2)
        )
        root = fg.grad(lambda a: optimize.brentq(lambda x: x**3 - a, 0, 5))(a)
        return *draws, fg.random.poisson(poisson, 30.0, (2000,)), best.x, root

    normal, gamma, poisson, best, slope = library_of(work, [0, 1.0], tmp_path)(7, 2.0)
    assert scipy.stats.kstest(normal, "norm").pvalue > 0.01
    assert scipy.stats.kstest(gamma, "gamma", [2]).pvalue > 0.01
    assert abs(poisson.mean() - 30) < 0.5
    np.testing.assert_allclose([*best, slope], [2, 4, 2 ** (-2 / 3) / 3], rtol=1e-6)


def test_two_libraries_share_a_process(tmp_path):
    first = library_of(lambda: 1.5, [], tmp_path, name="run")
    second = library_of(lambda x: None, [1.0], tmp_path, name="step")
    assert (first(), second(2.0)) == ([1.5], [])


def with_files(folder):
    fg.export.export(fnp.sin)(1.0).save_library(folder / "model.so")
    return contents(folder)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def hypergeometric(x):
    return 1 + special.hyp2f1(0.5, 1.0, 2.0, x)


def complex_gamma(x):
    return fg.lax.fori_loop(0, 3, lambda _, z: special.gamma(z), x + 1j)


@pytest.mark.parametrize(
    ("f", "message"), [(hypergeometric, "hyp2f1 cannot"), (complex_gamma, "gamma of a complex")]
)
def test_what_cannot_be_linked_is_refused_at_its_line(tmp_path, f, message):
    with pytest.raises(ExportError, match=message) as caught:
        fg.export.export(f)(0.5).save_library(tmp_path / "model.so")
    assert caught.value.source == (__file__, f.__code__.co_firstlineno + 1)
    assert not contents(tmp_path)


def test_a_failed_save_leaves_the_earlier_files(tmp_path, monkeypatch):
    before = with_files(tmp_path)
    assert sorted(before) == ["model.f90", "model.h", "model.so"]
    exported = fg.export.export(fnp.linalg.cholesky)(np.eye(40))
    with pytest.raises(ExportError, match=r"(?s)-lnot_installed.*needs BLAS and LAPACK"):
        exported.save_library(tmp_path / "model.so", blas="-lnot_installed")
    monkeypatch.setenv("CC", "not-installed")
    with pytest.raises(ExportError, match="needs a C compiler"):
        exported.save_library(tmp_path / "model.so")
    assert contents(tmp_path) == before


def test_the_users_own_source_is_not_replaced(tmp_path):
    (tmp_path / "model.f90").write_text("program model\nend\n")
    with pytest.raises(ExportError, match="did not write it"):
        with_files(tmp_path)
    assert contents(tmp_path) == {"model.f90": b"program model\nend\n"}


@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in ["f(); int g", "../f", "f\n", "é", "2f", "dgemm_", "", 3]),
        *({"name": name} for name in ["exp", "double", "class", "Arg0", "c_int", "f" * 57]),
        *({"cpu": "pentium9"}, {"cpu": None}, {"blas": ["-lblas"]}),
    ],
)
def test_a_bad_option_is_refused(tmp_path, options):
    with pytest.raises(ArgumentError) as caught:
        fg.export.export(fnp.sin)(1.0).save_library(tmp_path / "model.so", **options)
    assert caught.value.source.file == __file__ and not contents(tmp_path)


def test_the_manuals_programs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    energy = fg.value_and_grad(lambda velocity: 0.5 * fnp.sum(np.array([1, 2, 4]) * velocity**2))
    library_of(energy, [np.ones(3)], tmp_path)
    for file, language in (("main.c", "c"), ("main.f90", "fortran")):
        (source,) = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
        assert numbers_in(output_of(tmp_path, file, source)).tolist() == [3.5, 4]
