import pytest
from sim_driver import Simulator


@pytest.fixture
def sim():
    simulator = Simulator()
    yield simulator
    simulator.close()
