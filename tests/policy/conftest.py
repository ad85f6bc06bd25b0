import pytest

from tests.policy.scratch import plant


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """No test changes it."""
    return plant(tmp_path_factory.mktemp("policy").resolve() / "project")


@pytest.fixture
def own_project(tmp_path):
    return plant(tmp_path.resolve() / "project")
