import pytest
from workshop import Workshop


@pytest.fixture
def shop(command, tmp_path):
    shop = Workshop(command, tmp_path)
    for name in ("CUDA_HOME", "PYTHONPATH"):
        shop.environment.pop(name, None)
    return shop
