import pytest

from udvla_bench import Collection, collect


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demonstrations")
    collect(Collection(suite="tabletop", episodes=6, cameras=("wrist",)), folder, workers=1)
    return folder
