"""A joint CBM that trains its image encoder: mucil run --config=examples/finetuned_cbm.py --workdir=runs/finetuned"""

from typing import Any

import jax
import numpy as np
import optax

import mucil_jax as mj


class FinetunedCbm(mj.PixelsBase):
    def forward(self, params: Any, pixels: Any) -> mj.Prediction:
        logits = mj.linear(params["concepts"], self.encoder.apply(params["encoder"], pixels)[:, 0])
        return mj.Prediction(mj.linear(params["classes"], logits), jax.nn.sigmoid(logits), logits)

    def learn(self, state: mj.State | None, experience: mj.Experience) -> mj.State:
        def loss(params: Any, batch: mj.TrainingBatch) -> Any:
            outputs = self.forward(params, mj.augment(batch.inputs, batch.keys))
            errors = optax.sigmoid_binary_cross_entropy(outputs.concept_logits, batch.concepts)
            concept = config.loss.concept_weight * batch.concept_weights * (errors @ mj.imbalance_ratios(known.matrix))
            return {"class_loss": mj.class_loss(outputs.class_logits, batch.labels), "concept_loss": concept}, outputs

        config, known = self.config, experience.known
        state = state or mj.State({"encoder": self.encoder.params})
        params, random = dict(state.model), np.random.RandomState([config.seed, experience.index])
        params["concepts"] = mj.grown(params.get("concepts"), self.encoder.token_shape[1], len(known.concepts), random)
        params["classes"] = mj.grown(params.get("classes"), len(known.concepts), len(known.classes), random)
        rates = {"encoder": config.options["encoder_learning_rate"]}
        params = mj.train_with_replay(params, loss, experience, config, state.memory, learning_rates=rates)
        return mj.State(params, *mj.refill_buffer(state.memory, experience, config, self.predictor(params, known)))


mj.register_method("finetuned_cbm", FinetunedCbm)


def get_config() -> Any:
    config = mj.load_config("cifar20_cpu")
    config.method = "finetuned_cbm"
    return config
