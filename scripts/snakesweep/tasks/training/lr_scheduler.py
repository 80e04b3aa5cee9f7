"""The learning-rate schedule and the evaluation schedule."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from snakesweep.tasks.recipe import Recipe

MIN_LOSS_IMPROVEMENT = 0.01  # in the validation loss, for `plateau`


@dataclass
class LrScheduler:
    """Computes the learning rate during and after the warm-up, and holds the schedule's state."""

    update_count: int = 0  # excludes updates skipped after an fp16 overflow
    warmup_update_count: int = 0
    validation_losses: list[float] = field(default_factory=list)
    best_loss: float = math.inf
    bad_evaluation_count: int = 0
    plateau_count: int = 0
    is_averaging: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the checkpoint representation. Its keys are stored data: do not rename them."""
        return {
            "updates": self.update_count,
            "warming_updates": self.warmup_update_count,
            "losses": list(self.validation_losses),
            "best_loss": self.best_loss,
            "stalls": self.bad_evaluation_count,
            "plateaus": self.plateau_count,
            "is_averaging": self.is_averaging,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            update_count=stored["updates"],
            warmup_update_count=stored["warming_updates"],
            validation_losses=stored["losses"],
            best_loss=stored["best_loss"],
            bad_evaluation_count=stored["stalls"],
            plateau_count=stored["plateaus"],
            is_averaging=stored["is_averaging"],
        )

    def compute_lr(self, recipe: Recipe, epochs: float) -> float:
        """Return the learning rate of the next update, after `epochs` epochs of training."""
        if (warmup_lr := recipe.get_warmup_lr(epochs, self.update_count)) is not None:
            self.warmup_update_count = self.update_count + 1
            return warmup_lr
        peak_lr, progress = recipe.peak_lr, epochs / recipe.epochs
        match recipe.schedule:
            case "cosine":
                return peak_lr * (1 + math.cos(math.pi * progress)) / 2
            case "step":
                decay_count = sum(progress >= milestone for milestone in recipe.lr_milestones)
                return peak_lr * recipe.lr_decay_factor**decay_count
            case "inverse_sqrt":
                return peak_lr * math.sqrt(
                    max(self.warmup_update_count, 1) / (self.update_count + 1)
                )
            # MLBench's minimum is the single-rank rate, so a single rank has no decay.
            case "plateau":
                decayed_lr = peak_lr * recipe.plateau_factor**self.plateau_count
                return max(min(recipe.lr, peak_lr), decayed_lr)
            # MLBench stops scaling the rate by the rank count once averaging starts.
            case "averaged" if self.is_averaging:
                return recipe.lr
        return peak_lr

    def record_validation_loss(self, recipe: Recipe, loss: float) -> None:
        """Advance the `plateau` or `averaged` schedule after an evaluation."""
        if recipe.schedule == "averaged":
            best_earlier_loss = min(self.validation_losses[: -recipe.patience], default=math.inf)
            if loss > best_earlier_loss:
                self.is_averaging = True
            self.validation_losses.append(loss)
        elif recipe.schedule == "plateau" and self.update_count > self.warmup_update_count:
            self._detect_plateau(recipe, loss)

    def _detect_plateau(self, recipe: Recipe, loss: float) -> None:
        if loss < self.best_loss - MIN_LOSS_IMPROVEMENT:
            self.best_loss, self.bad_evaluation_count = loss, 0
        elif self.bad_evaluation_count < recipe.patience:
            self.bad_evaluation_count += 1
        else:
            self.plateau_count, self.bad_evaluation_count = self.plateau_count + 1, 0


def get_evaluation_steps(recipe: Recipe, epoch: int, step_count: int) -> dict[int, float]:
    """Map each step of `epoch` that an evaluation follows to the fraction of the epoch done."""
    interval = recipe.eval_every
    if epoch // interval == (epoch - 1) // interval and epoch != recipe.epochs:
        return {}
    fractions = (index * interval for index in range(1, math.ceil(round(1 / interval, 6))))
    steps = {math.ceil(round(fraction * step_count, 6)): fraction for fraction in fractions}
    return steps | {step_count: 1}
