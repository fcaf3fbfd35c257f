"""What every group of a fit's methods can rely on."""

from __future__ import annotations

from typing import Any

from brmspy.posterior import Posterior


class FitBase:
    posterior: Posterior
    cache: dict[str, Any]
    """Criteria already computed, by a text key. They are saved with the fit."""

    def _remember(self, key: str, result: Any) -> None:
        """Cache a criterion."""
        self.cache[key] = result
