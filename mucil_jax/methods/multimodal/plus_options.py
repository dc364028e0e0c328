"""The settings of `mucil_plus`."""

import dataclasses

from mucil_jax.errors import ConfigError, Fix, Setting


@dataclasses.dataclass(frozen=True)
class Options:
    """The method's `options.*`, with their defaults.

    Attributes:
        decoupled: Whether each concept attends to the image alone, and not to other concepts.
        sampled_concepts: How many concepts a training row uses; 0 for all.
        sampled_patches: How many patches a training row uses; 0 for all.
        statistics: Whether training rows are drawn from a Gaussian for each class, old or new.
        draws_per_class: An epoch has at least this many such rows for each class.
        spread: Scales the Gaussians' standard deviations.
        teacher_width: The number of random features of a ridge classifier that gives soft targets; 0 for none.
        thinning: Which patches an exemplar keeps: all (`none`), the most attended (`attention`), or `random` ones.
    """

    decoupled: bool = True
    sampled_concepts: int = 8
    sampled_patches: int = 8
    statistics: bool = True
    draws_per_class: int = 100
    spread: float = 0.9
    teacher_width: int = 4000
    thinning: str = "none"

    def check(self) -> None:
        """Raises `ConfigError` for values that are out of range or at odds with each other."""
        if (self.sampled_concepts or self.sampled_patches) and not self.decoupled:
            fix = Fix(
                "Turn that on, or set ",
                Setting("options.sampled_concepts"),
                " and ",
                Setting("options.sampled_patches"),
                " to 0.",
            )
            raise ConfigError(
                "Sampling needs ",
                Setting("options.decoupled"),
                ": under self-attention the drawn concepts give the class away.",
                fix,
            )
        for name, value in vars(self).items():
            if name != "thinning" and value < 0:
                raise ConfigError(Setting(f"options.{name}"), " cannot be negative.")
        if self.thinning not in ("none", "attention", "random"):
            raise ConfigError(Setting("options.thinning"), " must be none, attention or random.")
        if self.thinning != "none" and not self.sampled_patches:
            raise ConfigError(
                Setting("options.thinning"),
                " keeps ",
                Setting("options.sampled_patches"),
                " patches of an exemplar. Set that above 0.",
            )
        if self.sampled_concepts == 1:
            raise ConfigError(Setting("options.sampled_concepts"), " must be 0, for all, or at least 2.")
