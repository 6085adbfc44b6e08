"""What to do about a script that never clears its gradients.

PyTorch would add each backward to all those before it, which no such script means.
"""

import warnings


class Clearing:
    """Finds out whether a script clears gradients itself. Its second step decides."""

    def __init__(self) -> None:
        self.by_script = False  # Then gradients last as they do in PyTorch.
        self.by_step = False  # Then each step clears them.
        self.missed = False  # One that a step had used was cleared for the script.

    def note_script(self) -> None:
        self.by_script = not self.by_step

    def decide(self) -> None:
        """Call it at each step."""
        if self.missed and not (self.by_script or self.by_step):
            self.by_step = True
            warnings.warn(
                "the gradient was not cleared between two steps, so from now on each"
                " step clears it, where PyTorch would go on adding to it. For PyTorch's"
                " way, call optimizer.zero_grad() before the first step",
                stacklevel=7,
            )
