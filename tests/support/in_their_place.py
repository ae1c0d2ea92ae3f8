"""A pytest plugin that gives NumPy's tests our `unique`, and pandas' our `factorize`."""

import pytest

import fetchadd as fa


class With:
    """A module with some names replaced. The package itself must keep its own, which it calls."""

    def __init__(self, module, **replaced):
        self.module = module
        vars(self).update(replaced)

    def __getattr__(self, name):
        return getattr(self.module, name)


@pytest.fixture(autouse=True)
def ours(request, monkeypatch):
    module = request.module
    if hasattr(module, "algos"):
        monkeypatch.setattr(module, "algos", With(module.algos, factorize=fa.factorize))
        monkeypatch.setattr(module, "pd", With(module.pd, factorize=fa.factorize))
    else:
        monkeypatch.setattr(module, "unique", fa.unique)
        monkeypatch.setattr(module, "np", With(module.np, unique=fa.unique))
