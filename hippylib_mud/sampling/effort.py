"""What it took to give consistent samples the right spread along the model's contours."""

from dataclasses import dataclass
from typing import Literal

# What the effort aims for: the bias left in the mean of any smooth quantity, in its standard deviations.
# A square's mean that is off by this much puts a spread off by 4%.
BIAS = 0.06


@dataclass(frozen=True)
class Effort:
    method: Literal["gaussian", "moved", "rejection", "metropolis"] = "gaussian"
    """The samples are the Gaussian ones; or those moved to their data; or else weighed too, by one of two methods."""
    proposals: float = 1.0
    """The draws that were tried for each sample, on average."""
    accepted: float = 1.0
    """The share of the weighed proposals that were taken."""
    settled: bool = True
    """False if the effort reached its limit before the bias was small."""

    def __str__(self) -> str:
        steps = f"{self.proposals - 1:.0f} Metropolis step{'s' * (round(self.proposals) != 2)}"
        return {
            "gaussian": "Gaussian, which is exact here",
            "moved": "moved to their data, with no need to weigh them",
            "rejection": f"chosen from {self.proposals:.1f} draws each",
            "metropolis": f"{steps} each, {self.accepted:.0%} accepted",
        }[self.method] + ("" if self.settled else ", NOT settled")
