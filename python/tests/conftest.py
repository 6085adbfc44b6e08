import gc

import pytest
import torch


def pytest_collection_finish():
    gc.freeze()  # On several ranks, each new optimizer looks through all other objects.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
