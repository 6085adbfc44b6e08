"""What to do about a script that never clears its gradients.

PyTorch would add each backward to all those before it, which no such script means.
"""

import enum
import warnings


class By(enum.Enum):
    """Who clears the gradient."""

    UNKNOWN = enum.auto()  # Each step's is cleared just before it would be used again.
    SCRIPT = enum.auto()  # Gradients last as they do in PyTorch.
    STEP = enum.auto()


class Clearing:
    """Finds out whether a script clears gradients itself. Its second step decides."""

    def __init__(self) -> None:
        self.by = By.UNKNOWN
        self._missed = False

    def note_script(self) -> None:
        if self.by is By.UNKNOWN:
            self.by = By.SCRIPT

    def clears_for_script(self) -> bool:
        """Tell whether to clear a step's gradient that is about to be used again."""
        self._missed = True
        return self.by is not By.SCRIPT

    def decide(self) -> None:
        """Call it at each step."""
        if self._missed and self.by is By.UNKNOWN:
            self.by = By.STEP
            warnings.warn(
                "the first step's gradient was not cleared before the second, so each"
                " step will clear it, where PyTorch would go on adding to it. For"
                " PyTorch's way, call optimizer.zero_grad() before the first step",
                stacklevel=7,
            )
