"""CIFAR-100's first 20 classes with the small model, for a CPU. docs/results.md has its scores.

    python -m mucil_jax.main --config=configs/cifar20_cpu.py

The other CPU configs start from this one.

Here are some further FAAs, measured as docs/results.md says. In bfloat16, `mucil` reaches 0.597 ± 0.010 and
`mucil_plus` 0.847 ± 0.002. With one experience, `cbm_sequential` reaches 0.832 ± 0.001, `label_free` 0.917 ± 0.004 and
`labo` 0.880 ± 0.000.

Each row adds one of `mucil_plus`'s changes, under that method's training settings:

    Change               FAA     Kept     Keys
    Decoupled concepts   0.523   5.0 MB   The next row's, options.sampled_concepts=0 and options.sampled_patches=0
    Sampling             0.559   5.0 MB   options.statistics=false, replay.strategy=er
    Statistics           0.822   4.8 MB   options.teacher_width=0
    The teacher          0.843   140 MB   Its defaults

The second row with `replay.balanced=true` reaches 0.582. `options.thinning` fits 720 exemplars into the same bytes, and
reaches 0.731 by attention and 0.758 at random.

In other scenarios:

    Keys                                  ridge_cbm   cbm_joint
    first_classes=10, num_experiences=6   0.848       0.622
    scenario=task                         0.956       0.938
    scenario=online                       0.853       0.192, which train.batch_size=10 raises to 0.344

`mucil sweep table1 --protocol cifar20_cpu` and `table2` give the FAA under other strategies, with the settings that
were tuned under experience replay:

    Method                       derpp_frozen    One experience
    mucil, partly from the GPU   0.649 ± 0.016   0.848 ± 0.002
    cbm_joint                    0.633 ± 0.004   0.836 ± 0.004
    iciap_joint                  0.646 ± 0.004

On held-out training images, `mucil` scores 0.637 with the paper's settings. A third or three times the learning rate
gives 0.610 and 0.650.

On the CPU, `mucil` reaches 0.652 with `replay.strategy=derpp`, and 0.573 ± 0.013 with the focal loss of
examples/focal_mucil.py. With `model.attention=linear` it reaches 0.553 ± 0.010, partly from the GPU.
"""

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("own_images")
    config.method = "mucil"
    config.data.name = "cifar100"
    config.data.num_classes = 20
    config.data.train_per_class = 100
    config.data.test_per_class = 100
    config.num_experiences = 5
    config.replay.size = 100

    config.image_encoder.size = 112
    config.train.clip_norm = 5.0
    return config
