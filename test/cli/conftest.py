import pytest

pytest.register_assert_rewrite("test.support.command")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFBRIDGE_BACKEND", "CPU")
    monkeypatch.setenv("TFBRIDGE_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def saved_model(tmp_path_factory):
    from test.support.saved_models import save_dense

    return save_dense(tmp_path_factory.mktemp("dense") / "saved")


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    from test.support.saved_models import save_dense

    return save_dense(tmp_path_factory.mktemp("dense") / "dense.safetensors")


@pytest.fixture(scope="session")
def split_model(tmp_path_factory):
    """Two products, with an op between them that has no translator."""
    from test.support.saved_models import save_function, spec, tf

    def function(x):
        return tf.matmul(
            tf.raw_ops.BesselJ0(x=tf.matmul(x, x, name="first"), name="bessel"), x, name="second"
        )

    return save_function(tmp_path_factory.mktemp("split") / "saved", function, spec(4, 4))
