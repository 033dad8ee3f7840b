"""What every test shares: both back ends, a private cache, and one thread."""

import importlib.util
import os

import pytest

# Set before NumPy loads. The tests' arrays are small, and BLAS threads would only fight over the cores.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(variable, "1")

pytest.register_assert_rewrite("oracles")


class PlainDirectories:
    """The repository's root is a package, which pytest would import again under the clone's name."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path, parent):
        return pytest.Dir.from_parent(parent, path=path)


def pytest_configure(config):
    config.addinivalue_line("markers", "python_steps: the test means the native back end to call Python")
    config.pluginmanager.register(PlainDirectories())


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIRT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_unexpected_python_steps(request, monkeypatch):
    """A step that falls back to NumPy still gives the right answer, so nothing else would notice."""
    if importlib.util.find_spec("llvmlite") and not request.node.get_closest_marker("python_steps"):
        importlib.import_module("fallbacks").watch(monkeypatch.setattr)


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    if request.param == "native":
        pytest.importorskip("llvmlite")
    return request.param


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
