"""How a language is compared with the meanings that its runs recorded."""

import re
import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from ood_jax import analysis
from ood_jax.analysis.meanings import DISTANCES

NODE_ORDER = "topsim_in_node_order"


class Meanings(NamedTuple):
    """What a report must know of the recorded meanings [N, A].

    Attributes:
        distance: Topsim's, by its name in `analysis.topsim`.
        quantities: Whether the attributes are quantities, as one bool or [A]; None if unknown.
        kind: "attributes"; "graphs", from `graph_meanings`; or "nodes", a code for each in order.
        levels: For each category, the number that each code stands for, if the distance needs it.
    """

    distance: str
    quantities: Any
    kind: str = "attributes"
    levels: list[list[float] | None] | None = None

    @classmethod
    def of(cls, about: dict[str, Any]) -> Self:
        """From a workdir. One that does not say holds codes, which were compared by Hamming."""
        config, data = about["config"], about["data"]
        if data.get("meanings"):
            return cls(**data["meanings"])
        if config["game"] == "graph":
            return cls("hamming", True, "nodes")
        if values := data.get("values"):
            has_fraction = re.compile(r"=[-+]?\d*\.\d*[1-9]\d*(e[-+]?\d+)?$").search
            return cls("hamming", [any(map(has_fraction, names)) for names in values])
        return cls("hamming", False if config["data"] is None else None)

    @property
    def metric(self) -> str:
        """Topsim's name in the CSV files, where one that depends on node order stands apart."""
        return NODE_ORDER if self.kind == "nodes" else "topsim"

    @property
    def heading(self) -> str:
        """Its name in tables and plots."""
        return f"topsim ({self.distance}{', in node order' * (self.kind == 'nodes')})"

    @property
    def caption(self) -> str:
        """What it compares, in sentences."""
        of_kind = {
            "graphs": "A graph's meaning is its sorted degrees, and any features of its nodes "
            "without their order.",
            "nodes": "These runs recorded each graph as its nodes in their arbitrary order, which "
            "penalises the encoders that ignore it. Launch again for a topsim that is free of it.",
        }
        text = (
            "Topsim compares the edit distance between messages with a distance between meanings, "
            f"which is {DISTANCES[self.distance]}."
        )
        return f"{text} {of_kind.get(self.kind, '')}".strip()

    def measure(self, recorded: np.ndarray, messages: np.ndarray, end_symbol: bool) -> dict:
        """Topsim, posdis and bosdis of one speaker's messages [N, L]; NaN where undefined."""
        numbers = recorded.astype(float)
        for at, levels in enumerate(self.levels or ()):
            if levels is not None:
                numbers[:, at] = np.take(levels, recorded[:, at].astype(int))
        options = {"quantities": self.quantities, "end_symbol": end_symbol}
        topsim = analysis.topsim(
            numbers, messages, distance=self.distance, progress=False, **options
        )
        with warnings.catch_warnings():  # A guess about codes is no advice to the report's reader.
            warnings.filterwarnings("ignore", "Many different whole numbers")
            posdis = analysis.posdis(numbers, messages, **options)
            bosdis = analysis.bosdis(numbers, messages, **options)
        return {self.metric: topsim, "posdis": posdis, "bosdis": bosdis}
