"""Fixtures for the tests of other tools' compilers. jobs.py has what the tests do with them."""

import pytest
from jobs import JobShop


@pytest.fixture(scope="session")
def new_shop(command, made_once):
    """`new_shop(folder)` is a JobShop there, for a fixture that records once for many tests."""
    return lambda folder: JobShop(command, folder).sharing_proofs(made_once("proofs"))


@pytest.fixture
def shop(new_shop, tmp_path):
    return new_shop(tmp_path)
