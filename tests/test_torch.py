"""`to_torch`, against closed forms and PyTorch's own operations. `make test-torch` runs these."""

import copy
import pickle
import re
import weakref
from pathlib import Path

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")


def random(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator, requires_grad=True)


def assert_close(found, expected, **tolerances):
    torch.testing.assert_close(found, expected, **tolerances)


def layer(module):
    return lambda w, x: module.tanh(w @ x) * module.sum(module.sin(x))


ours, theirs = fg.to_torch(layer(fnp)), layer(torch)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.complex128])
def test_values_and_gradients_are_pytorchs(dtype):
    inputs, weights = (random(2, 3, dtype=dtype), random(3, dtype=dtype)), random(2, dtype=dtype)
    found, expected = ours(*inputs), theirs(*inputs)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, inputs, weights) for y in (found, expected)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradcheck_in_both_modes_to_second_order(dtype):
    inputs = random(2, 3, dtype=dtype), random(3, dtype=dtype)
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("inner", ["jacfwd", "jacrev"])
def test_torch_func_nests(outer, inner):
    def second(f):
        first = getattr(torch.func, inner)(f, argnums=1)
        return getattr(torch.func, outer)(first, argnums=(0, 1))(random(2, 3), random(3))

    assert_close(second(ours), second(theirs))


def test_vmap_inside_and_outside_a_gradient():
    w, x = random(2, 3), random(3, 5)

    def results(f):
        each = torch.func.vmap(torch.func.grad(lambda w, x: f(w, x).sum()), (None, 1))(w, x)
        batch = torch.func.vmap(f, (None, 1), out_dims=1)(w, x)
        return each, batch, torch.autograd.grad(batch.square().sum(), (w, x))

    assert_close(results(ours), results(theirs))


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_linearize_follows_each_tangent():
    f = fg.to_torch(lambda x: fnp.sin(x) * x[0])
    x = torch.tensor([2.0, 0.5], dtype=torch.float64)
    _, slope = torch.func.linearize(lambda x: f(3 * x) + x, x)
    for tangent in torch.eye(2, dtype=torch.float64):
        want = 9 * x[0] * (3 * x).cos() * tangent + 3 * (3 * x).sin() * tangent[0] + tangent
        torch.testing.assert_close(slope(tangent), want)


def test_fake_tensors_are_refused():
    with (
        torch._subclasses.FakeTensorMode(),
        pytest.raises(errors.ArgumentError, match="fake tensors"),
    ):
        fg.to_torch(fnp.sin)(torch.ones(2))


def test_a_third_derivative():
    y = fg.to_torch(fnp.sin)(x := random())
    for _ in range(3):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
    assert_close(y, -x.cos())


def test_a_backward_pass_without_a_graph_still_carries_tangents():
    with torch.autograd.forward_ad.dual_level():
        x = torch.autograd.forward_ad.make_dual(random(3), torch.ones(3, dtype=torch.float64))
        (slope,) = torch.autograd.grad(fg.to_torch(fnp.exp)(x).sum(), x)
        assert_close(*torch.autograd.forward_ad.unpack_dual(slope))


def test_trees_of_tensors_and_other_values():
    @fg.to_torch
    def f(params, index, repeats, *, mode, scale, offset):
        y = params["a"][index] * params["b"][0]
        for _ in range(repeats):
            y = y * scale if mode == "scale" else -y
        return {"y": y + offset, "best": (fnp.argmax(y), y > 0), "nothing": None}

    a, b, index = random(4), random(), torch.tensor([3, 0, 3], dtype=torch.int32)
    found = f({"b": [b], "a": a}, index, 2, mode="scale", scale=1.5, offset=np.ones(3))
    y = a[index] * b * 2.25
    assert_close(found, {"y": y + 1, "best": (y.argmax(), y > 0), "nothing": None})
    assert_close(*(torch.autograd.grad(each.sum(), (a, b)) for each in (found["y"], y)))


def test_a_float_is_traced_unless_it_is_static():
    traces = []
    scaled = fg.to_torch(lambda x, rate: traces.append(1) or x * rate)
    x = torch.ones(2)
    assert_close([scaled(x, 2.0), scaled(x, 3.0)], [2 * x, 3 * x])
    assert len(traces) == 1
    clipped = fg.to_torch(lambda x, rate: x * max(rate, 1), static_argnames="rate")
    assert_close([clipped(x, 0.5), clipped(x, rate=3.0)], [x, 3 * x])


def test_tensors_of_any_layout():
    square, base = fg.to_torch(lambda x: x * x), random(4, 4)
    number = random(4, 4, dtype=torch.complex128)
    views = [base.T, base[::2, 1:3], base[0].expand(4, 4), base[:0], base[1, 1]]
    for source, view in [*((base, v) for v in views), (number, number.conj().imag)]:
        results = square(view), view * view
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), source, retain_graph=True) for y in results))
    assert_close(square(number.conj()), number.conj() ** 2)


def test_a_result_that_is_not_used_adds_nothing():
    x = torch.zeros(2, requires_grad=True)
    fg.to_torch(lambda x: (3 * x, fnp.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_an_input_changed_before_the_backward_pass_raises():
    hidden = random(3) * 1
    y = fg.to_torch(fnp.sin)(hidden)
    hidden += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_results_share_no_memory_with_anything():
    constant, x = fnp.ones(3), random(3)
    f = fg.to_torch(lambda x: (fnp.exp(x), x, x, constant))
    results, before = f(x), x.detach().clone()
    for result in results:
        result *= 2
    assert_close(results, (2 * before.exp(), 2 * before, 2 * before, 2 + 0 * before))
    assert_close((x, f(x)[3]), (before, 1 + 0 * before))
    assert_close(torch.autograd.grad(results[0].sum(), x)[0], 2 * before.exp())


@pytest.mark.parametrize("make", [np.ones, lambda n: torch.ones(n, dtype=torch.float64)])
@pytest.mark.parametrize("size", [3, 100_000])
def test_what_is_captured_is_read_at_the_call(make, size):
    weights, given, x = make(size), np.ones(size), random(size)
    f = fg.to_torch(lambda x, given: fnp.sum(x * fnp.asarray(weights) * given))
    first = f(x, given)
    weights *= 2
    given *= 3
    slopes = [torch.autograd.grad(y, x)[0].unique().item() for y in (first, f(x, given))]
    assert slopes == [1, 6]


def test_a_captured_parameter_does_not_lose_its_gradient_silently():
    weight = random(3)
    with pytest.raises(RuntimeError, match="requires grad"):
        fg.to_torch(lambda x: x * fnp.asarray(weight))(random(3))


def test_the_backward_pass_does_not_repeat_the_forward_pass():
    calls = []

    @fg.custom_jvp
    def exp(x):
        return fg.pure_callback(lambda x: calls.append(1) or np.exp(x), x, x)

    exp.defjvp(lambda x, t: ((y := exp(*x)), y * t[0]))
    fg.to_torch(exp)(x := random(3)).sum().backward()
    assert_close(x.grad, x.exp())
    assert len(calls) == 1


def test_the_backward_pass_frees_what_was_stored():
    stored = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: stored.append(weakref.ref(x := x.clone())) or x, lambda x: x
    ):
        loss = ours(random(2, 3), random(3))[0]
    loss.backward()
    assert len(stored) > 2 and not any(reference() is not None for reference in stored)


def test_custom_rules_hold_in_both_modes():
    rounded = fg.custom_jvp(lambda x: fnp.round(x))
    rounded.defjvp(lambda x, t: (fnp.round(*x), t[0]))
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        assert_close(transform(fg.to_torch(rounded))(random(2)), torch.eye(2, dtype=torch.float64))


def decay(rate, start):
    problem = (lambda t, y: -rate * y), (0, 1), start
    return fg.scipy.integrate.solve_ivp(*problem, t_eval=np.ones(1), rtol=1e-9, atol=1e-12).y[:, 0]


@pytest.mark.slow
def test_a_solver_is_a_layer():
    rate, start = random(3), random(3, 1)[:, 0]
    results = fg.to_torch(decay)(rate, start), start * torch.exp(-rate)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.sum(), (rate, start)) for y in results))


def affine(params, x):
    return x * params["scale"] + params["shifts"][0]


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        shifts = torch.nn.ParameterList([torch.zeros(())])
        self.params = torch.nn.ParameterDict({"scale": torch.ones(()), "shifts": shifts})
        self.layer = fg.to_torch(affine)

    def forward(self, x):
        return self.layer(self.params, x)


def test_a_module_is_copied_and_trained():
    network, x = copy.deepcopy(Network()), torch.linspace(-1, 1, 5)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.5)
    for _ in range(30):
        optimizer.zero_grad()
        (network(x) - (3 * x + 2)).square().mean().backward()
        optimizer.step()
    with torch.inference_mode():
        assert_close(network(x * 1), 3 * x + 2)
    assert_close(pickle.loads(pickle.dumps(fg.to_torch(fnp.sin)))(x), x.sin())


@pytest.mark.slow
def test_torch_compile_and_checkpoint_pass_through():
    from torch.utils.checkpoint import checkpoint

    w, x = random(2, 3), random(3)
    compiled = torch.compile(lambda w, x: ours(2 * w, x).sum(), backend="eager")(w, x)
    recomputed = checkpoint(ours, 2 * w, x, use_reentrant=False).sum()
    for loss in (compiled, recomputed):
        assert_close(*(torch.autograd.grad(y, (w, x)) for y in (loss, theirs(2 * w, x).sum())))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (torch.ones(2, dtype=torch.bfloat16), r"p\['w'\] is of torch.bfloat16"),
        (torch.ones(2, device="meta"), "on the device meta"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.nn.Linear(1, 1), "named_parameters"),
    ],
)
def test_a_bad_argument_is_named(argument, message):
    with pytest.raises(errors.FuncgradError, match=message) as caught:
        fg.to_torch(lambda p: p["w"])({"w": argument})
    assert caught.value.source.file == __file__


def test_errors_of_the_function_and_of_nesting():
    with pytest.raises(IndexError, match="7"):
        fg.to_torch(lambda x, i: x[i])(random(3), torch.tensor(7))
    with pytest.raises(errors.ArgumentError, match="apply to_torch last"):
        fg.grad(fg.to_torch(fnp.sin))(1.0)


@pytest.mark.slow
def test_the_manuals_code_runs():
    page = (Path(__file__).parents[1] / "docs" / "pytorch.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "manual"})
