"""Whatever a file holds, loading gives a working function or an ExportError."""

import copy
import functools
import hashlib
import json
import random
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import export
from funcgrad.core.trace import Primitive
from funcgrad.export._control import CONTROL
from funcgrad.export._operations import OPERATIONS
from funcgrad.export._reader import options_of
from tests.export import more_cases, special_cases
from tests.export.cases import CASES, POINT, everything
from tests.support import assert_matches, sample

FORMAT_1 = Path(__file__).with_name("format_1.fgx")
LATER = Path(__file__).with_name("later_operations.fgx")
CHECKS = Path(__file__).with_name("checks.fgx")
MATRIX_OPERATIONS = [each for each in Primitive.registry.values() if getattr(each, "shapes", "")]
NAMES = [*OPERATIONS, *CONTROL]


def packed(text, constants=b"", format=1):
    """A file, as docs/export-format.md describes it."""
    contents = (text if isinstance(text, bytes) else json.dumps(text).encode()) + constants
    sizes = struct.pack("<IQQ", format, len(contents) - len(constants), len(constants))
    return b"\x89FGX\r\n\x1a\n" + sizes + hashlib.sha256(contents).digest() + contents


def unpacked(data):
    (length,) = struct.unpack_from("<Q", data, 12)
    return json.loads(data[60 : 60 + length]), data[60 + length :]


def written(*steps, inputs=(["float64", 3],), constants=(), data=b"", result="array"):
    count = len(inputs) + len(steps)
    description = {
        "arguments": {"tuple": [{"tuple": ["array"] * len(inputs)}, {"dict": {}}]},
        "result": result,
        "derivative_order": 0,
        "constants": constants,
        "program": {"inputs": inputs, "steps": steps, "outputs": [count - 1]},
    }
    return packed(description, data)


def step(op, operands=(0,), out=("float64", 3), **options):
    return {"op": op, "in": operands, "out": [out], "options": options}


def nested_calls(depth):
    inner = [nested_calls(depth - 1)] if depth else [step("sin")]
    program = {"inputs": [["float64", 3]], "steps": inner, "outputs": [1]}
    return {**step("call", checkpoint=False), "programs": [program]}


@pytest.mark.slow
def test_the_first_file_of_format_1_still_works():
    with fg.disable_jit():
        loaded = export.load(FORMAT_1)
        assert_matches(loaded(POINT), everything(fnp.asarray(POINT)), 1e-11, 1e-11)
        slopes = fg.grad(lambda x: loaded(x)["rules"].sum())(POINT)
    assert_matches(slopes, np.exp(np.sin(POINT)) * np.cos(POINT))


@pytest.mark.slow
def test_the_file_of_later_operations_still_works():
    with fg.disable_jit():
        found = export.load(LATER)(POINT)
        assert_matches(found, more_cases.everything(fnp.asarray(POINT)), 1e-10, 1e-10)


def test_the_first_file_of_special_functions_still_works():
    with fg.disable_jit():
        found = export.load(FORMAT_1.with_name("special_functions.fgx"))(0.7)
    assert_matches(found, special_cases.everything(0.7, scipy.special), 1e-12)


def test_the_first_file_with_a_check_still_works():
    root = export.load(CHECKS)
    assert root(9.0) == 3
    with pytest.raises(fg.errors.CheckError, match="is negative"):
        root(-1.0)


def test_those_files_and_the_manual_have_every_operation():
    manual = (Path(__file__).parents[2] / "docs" / "export-format.md").read_text("utf-8")
    stored = FORMAT_1.read_bytes() + LATER.read_bytes() + CHECKS.read_bytes()
    assert [name for name in NAMES if f'"op":"{name}"'.encode() not in stored] == []
    assert [name for name in NAMES if f"`{name}`" not in manual] == []


def square(order, dtype="float64"):
    return [dtype, order, order]


def sparse_solve(row):
    constant = {"op": "constant", "number": 0}
    solve = step("sparse_solve", [0, 1, 1, 0], ("float64", 1), transpose=False)
    parts = {"inputs": [["float64", 1]], "constants": [["int64", 1]]}
    return written(constant, solve, **parts, data=struct.pack("<q", row))


def sylvester(last):
    solve = step("sylvester", [0] * 6 + [1], square(3), transpose=False, mirrored=False)
    return written(solve, inputs=[square(3), last])


GOOD = written(step("sin"))
DAMAGED = {
    "is empty": b"",
    "does not begin like": b"\x80\x04\x95 a pickle",
    "as if it were text": GOOD.replace(b"\r\n", b"\n"),
    "cut off after 20 bytes": GOOD[:20],
    "cut off after 100 of": GOOD[:100],
    "1 bytes after its end": GOOD + b"\n",
    "checksum": GOOD.replace(b"sin", b"cos"),
    "format 2": packed({}, format=2),
    "not JSON": packed(b"{"),
    "bytes of description are past": GOOD[:12] + struct.pack("<Q", 2**60) + GOOD[20:],
    "nested past the limit": packed(b"[" * 10**6),
    "programs are nested past": written(nested_calls(30)),
    "containers are nested": written(
        step("sin"), result=functools.reduce(lambda x, _: {"list": [x]}, range(30), "array")
    ),
    "100,000 steps": written(*[{}] * 100_001),
    "elements": written(step("broadcast", out=("float64", 3, 2**20, 2**20), axes=[0])),
    "no dtype 'object'": written(step("convert", out=("object", 3))),
    "no operation 'exec'": written(step("exec")),
    "no special function": written(step("special", name="__builtins__", part=0)),
    "absent": written(step("sin", [1])),
    "declared types": written(step("sin", out=("float64", 4))),
    "window is out of range": written(step("slice", starts=[1], steps=[1])),
    "matrices do not line up": sylvester(square(2)),
    "differ in dtype": sylvester(square(3, "float32")),
    "wrong operands": written(step("det", [0, 0, 0], ["float64"]), inputs=[square(9)]),
    "no operation 'dense_factors'": written(step("dense_factors"), inputs=[square(9)]),
    "position is out of range": sparse_solve(1),
    "names no error": written(
        step("check", [0, 1], ["int64"], error="warn", what="", fix=""),
        inputs=[["int64"], ["bool"]],
    ),
    "unknown option": written(step("sin", axis=0)),
    "'axis' is not a valid int": written(step("roll", axis="0); abort(", shift=1)),
    "constants do not fit": written(step("sin"), constants=[["float64", 2]], data=bytes(8)),
    "not 0 or 1": written(step("sin"), constants=[["bool"]], data=b"\x02"),
}


@pytest.mark.parametrize(("cause", "data"), DAMAGED.items(), ids=DAMAGED)
def test_an_error_names_the_cause(tmp_path, cause, data):
    (tmp_path / "f.fgx").write_bytes(data)
    with pytest.raises(fg.errors.ExportError, match=f"f.fgx cannot be loaded: .*{cause}"):
        export.load(tmp_path / "f.fgx")


def test_a_file_written_from_the_manual_loads():
    assert_matches(export.deserialize(written(nested_calls(20)))(np.ones(3)), np.sin(np.ones(3)))


def test_a_message_is_only_ever_text():
    text = 'index {} {0.real} {:99999999} " ; @abort'
    check = step("check", [0, 1], ["int64"], error="IndexingError", what=text, fix="")
    loaded = export.deserialize(written(check, inputs=[["int64"], ["bool"]]))
    assert "abort" not in loaded.call.lower(7, False).as_text()
    with pytest.raises(IndexError) as caught:
        loaded(7, False)
    assert str(caught.value).startswith(text.replace("{}", "7"))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutated(description, generator):
    description = copy.deepcopy(description)
    for _ in range(generator.choice([1, 1, 2, 3])):
        parent, key = generator.choice(list(places(description)))
        old = parent[key]
        choices = [None, True, -1, 2**62, 2**70, 0.5, "", [], {}, [old], "delete"]
        if isinstance(old, int):
            choices += [not old if isinstance(old, bool) else old + n for n in (-2, -1, 1, 2)] * 9
        elif isinstance(old, str):
            choices += NAMES if key == "op" else ["bool", "int8", "float32", "complex128"] * 9
        elif isinstance(old, list):
            choices += [old[::-1], old + old[-1:], old[1:]] * 4
        parent[key] = copy.deepcopy(generator.choice(choices))
        if parent[key] == "delete":
            del parent[key]
    return description


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES + more_cases.CASES)
def test_fuzzed_descriptions(case):
    description, constants = unpacked(export.export(case)(POINT).serialize())
    generator, refused = random.Random(0), 0
    for _ in range(40):
        try:
            export.deserialize(packed(mutated(description, generator), constants))
        except fg.errors.ExportError:
            refused += 1
    assert refused > 20


@pytest.mark.slow
@pytest.mark.parametrize("primitive", MATRIX_OPERATIONS, ids=str)
def test_a_matrix_operation_runs_on_whatever_it_accepts(primitive):
    """These hand their operands to LAPACK, which checks none of their sizes."""
    generator = random.Random(0)
    for _ in range(40):
        sizes = {axis: generator.choice([0, 1, 2, 2, 7]) for axis in "mnk"}
        dtype = np.dtype(generator.choice("fdD"))
        operands = [
            sample([sizes[axis] for axis in axes], dtype if axes[1:] else np.finfo(dtype).dtype)
            for axes in primitive.shapes.split()
        ]
        options = {name: generator.random() < 0.5 for name in options_of(primitive.name)}
        if primitive.name == "sqrtm" and not sizes["n"]:
            continue
        operation = functools.partial(OPERATIONS[primitive.name], None, **options)
        out = fg.eval_shape(operation, *operands)
        types = [[x.dtype.name, *x.shape] for x in (*operands, *out)]
        record = step(primitive.name, list(range(len(operands))), **options)
        data = written(record | {"out": types[len(operands) :]}, inputs=types[: len(operands)])
        with fg.disable_jit():
            assert export.deserialize(data)(*operands).shape == out[0].shape


def test_every_changed_byte_is_noticed():
    for position in range(len(GOOD)):
        data = bytearray(GOOD)
        data[position] ^= 1
        with pytest.raises(fg.errors.ExportError):
            export.deserialize(data)
