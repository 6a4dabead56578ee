import logging
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and without deadlines: the first example pays for compilation.
settings.register_profile(
    "memplan", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("memplan")

# What a command prints must not depend on whether an earlier test has compiled the kernels.
logging.getLogger("memplan.heuristics.jit").disabled = True


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party problems and models beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the third-party data in ../shared")
    return folder
