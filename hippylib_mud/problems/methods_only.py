"""A model that shows nothing but the `Model` methods, as a hand-written class would."""

from typing import Any

import hippylib as hp


class MethodsOnly:
    """No `problem`, no `misfit`, and no `hp.Model` for a base: every fast path is closed."""

    def __init__(self, model: hp.Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name in ("problem", "misfit"):
            raise AttributeError(name)
        return getattr(self._model, name)
