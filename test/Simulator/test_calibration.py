"""Kernels that other compilers made must give the right numbers in the simulator."""

import pytest
import sim_cases_matmul  # noqa: F401
import sim_cases_rows  # noqa: F401
from sim_cases import CASES, run_case


@pytest.mark.parametrize("label", CASES)
def test_foreign_kernel_gives_right_numbers(label):
    assert run_case(label)
