"""Fine-tuning DistilBERT compiles for an H100, in little memory."""

import chunks
import numpy as np
import pytest
from flax import traverse_util

from ood_jax.nets import Transformer
from ood_jax.pretrained import Backbone, load_tokenizer
from ood_jax.studies import domains
from ood_jax.sweep import described_devices, driver

pytestmark = pytest.mark.h100

ROWS = np.arange(240)
DISTILBERT = Transformer(6, 768, 12, 3072, positions=512, vocabulary=30522)


def test_96_texts_of_512_tokens_in_bfloat16_need_under_10_gb(monkeypatch):
    params = {path: np.ones(shape, np.float32) for path, shape in DISTILBERT.shapes.items()}
    variables = {"params": traverse_util.unflatten_dict(params, sep="/")}
    backbone = Backbone(DISTILBERT, variables, tokenizer=load_tokenizer("random_bert").limited(512))
    x = ["abc" * row for row in ROWS]
    one_run = {"algorithms": "erm", "seeds": 1, "draws": 1, "test_envs": "0", "batch_size": 32}
    tuning = {"backbone": backbone, "fine_tune": True, "precision": "bfloat16"}
    config = domains.Config(data=(x, ROWS % 2, ROWS // 60), **one_run, **tuning)
    plans, forecast = [], driver.forecast
    monkeypatch.setattr(driver, "forecast", lambda *given: plans.append(given) or forecast(*given))
    text = domains.STUDY.dry_run(config, devices=described_devices("h100", 1))
    print(text)  # With -s, the figure of docs/text.md.
    dry = chunks.DryRun(text, plans[0][0].jobs)
    assert dry.memory < 10e9
    large = [one for one in dry.products if max(one.shapes[0].sizes) >= 3072]
    assert {one.shapes[0].dtype for one in large} == {"bf16"}
