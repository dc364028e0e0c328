"""All of CIFAR-100 in 10 experiences, with no stored image, on a ViT-B/16 that is adapted in the first experience.

    pip install ".[export]"
    python -m mucil_jax.main --config=configs/cifar100_adapted.py
    python -m mucil_jax.main --config=configs/cifar100_adapted.py --config.method=ridge_cbm

On 2 CPU cores the first takes nearly 3 hours, and reaches an FAA of 0.906. The second reuses its adapters and features.
On a GPU or TPU, add `--config.image_encoder.precision=float32`: 8 bits run on the CPU alone.

To fit that time, it reads 192 pixels in 8 bits, and adapts for 192 steps.
"""

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("own_images")
    config.data.name = "cifar100"
    config.num_experiences = 10
    config.eval.concepts = False

    config.image_encoder.name = "timm/vit_base_patch16_224.augreg_in21k"
    config.image_encoder.size = 192
    config.image_encoder.precision = "int8"
    config.image_encoder.adapt = True
    config.image_encoder.adapt_steps = 192
    config.image_encoder.adapt_distillation = 0.0  # It helps DINOv2, but not this encoder.
    return config
