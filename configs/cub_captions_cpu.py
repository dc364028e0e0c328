"""Twenty look-alike CUB species with their captions, for a CPU.

    python -m mucil_jax.main --config=configs/cub_captions_cpu.py --config.data.path=/data/cub

The captions go in `text/` beside `CUB_200_2011`. The model is DINOv2-small with MiniLM's word embeddings.

The model cannot read, so only the patches matter. On 2 cores of an AMD EPYC, `exemplar_masking` reaches an FAA of 0.494
± 0.054 over three seeds, against 0.325 ± 0.012 for `ssf`. On one seed, `ease` reaches 0.817 and `mrdc` 0.800.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config

# Warblers, orioles and vireos. Each row is an experience, so that look-alikes arrive at different times.
SPECIES = (
    ("Baltimore Oriole", "Cape May Warbler", "Mourning Warbler", "Black and white Warbler"),
    ("Hooded Oriole", "Magnolia Warbler", "Black capped Vireo", "Bay breasted Warbler"),
    ("Orchard Oriole", "Prairie Warbler", "Nashville Warbler", "Cerulean Warbler"),
    ("Scott Oriole", "Wilson Warbler", "Blue headed Vireo", "Chestnut sided Warbler"),
    ("American Redstart", "Common Yellowthroat", "Worm eating Warbler", "Golden winged Warbler"),
)


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "exemplar_masking"
    config.data.name = "cub"
    config.data.class_order = tuple(name for experience in SPECIES for name in experience)
    config.data.train_per_class = 20
    config.data.text_tokens = 24
    config.num_experiences = len(SPECIES)
    config.replay.budget = 1.0

    config.image_encoder.name = "facebook/dinov2-small"
    config.image_encoder.size = 84
    config.image_encoder.resize = "bicubic"
    config.text_encoder.name = "sentence-transformers/all-MiniLM-L6-v2"

    config.train.epochs = 3
    config.train.batch_size = 8
    config.train.learning_rate = 3e-3
    config.train.tuning_scale = 0.01  # At the paper's rate, SSF soon wipes out this model's features.
    config.eval.yardsticks = False
    return config
