import runpy
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import funcgrad as fg
from funcgrad.backends.cpu import machine

WORKLOADS = runpy.run_path(Path(__file__).parents[3] / "benchmarks" / "workloads.py")["WORKLOADS"]
ELF_MACHINE_AARCH64 = 183


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_compiles_for_aarch64(name, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=0)
    arm = machine.Host("generic", "", vector_bytes=16, has_multiply_add=True)
    monkeypatch.setattr(machine, "_detected_host", lambda: arm)
    function, arguments = WORKLOADS[name][1](fg, np.random.default_rng(0))
    module = llvm.parse_assembly(fg.jit(function).lower(*arguments).as_text())
    assert target.emit_object(module)[18] == ELF_MACHINE_AARCH64
