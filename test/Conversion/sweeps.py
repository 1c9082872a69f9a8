"""Seeds for sweeps, of which only the first run by default."""

import pytest


def seeds(quick, total):
    return [pytest.param(s, marks=() if s < quick else pytest.mark.slow) for s in range(total)]
