"""Tests of prompt-based fine-tuning."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from cookietheft.errors import UserError
from cookietheft.features import hub
from cookietheft.methods.base import Fitted
from cookietheft.methods.guo.baselines import BertFinetuned
from cookietheft.methods.neural.tensors import pad_batch
from cookietheft.methods.prompt import PromptFinetuned, PromptNetwork
from cookietheft.runtime.checkpoints import unflatten_arrays
from tests.support.factories import make_dataset

PROMPT_SETTINGS = {"prompt": "she is [MASK].", "label_words": ("a", "zq")}


@pytest.fixture(scope="module")
def masked_bert(tiny_bert, tmp_path_factory):
    """The directory of `tiny_bert` with a random masked language modelling head."""
    directory = shutil.copytree(tiny_bert, tmp_path_factory.mktemp("masked") / "bert")
    torch.manual_seed(0)
    transformers.BertForMaskedLM.from_pretrained(tiny_bert).save_pretrained(directory)
    return directory


@pytest.mark.parametrize("is_packed", [True, False])
@torch.no_grad()
def test_logits_match_transformers_at_the_mask(masked_bert, is_packed):
    tokenizer = transformers.AutoTokenizer.from_pretrained(masked_bert)
    reference = transformers.AutoModelForMaskedLM.from_pretrained(masked_bert).eval()
    network = PromptNetwork(hub.resolve_model(str(masked_bert)), **PROMPT_SETTINGS).eval()
    network.is_standard_bert = is_packed

    def compute_expected(text):
        inputs = tokenizer(f"{text} she is [MASK].", return_tensors="pt")
        [logits] = reference(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
        return np.array([logits[tokenizer.encode(word, add_special_tokens=False)].mean() for word in ("a", "zq")])

    texts = ["the boy", "a " * 40 + "b " * 40]
    ids = [np.array(tokenizer.encode(text, add_special_tokens=False)) for text in texts]
    expected = [compute_expected(texts[0]), (compute_expected("a " * 40) + compute_expected("b " * 40)) / 2]
    assert network(*pad_batch(ids, torch.device("cpu"))).numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_voters_learn_and_the_majority_decides(masked_bert):
    data = make_dataset(36, 32, manifest={"encoder": str(masked_bert), "revision": None, "layer": 2})
    method = PromptFinetuned(lr=0.003, min_steps=25, epochs=1, **PROMPT_SETTINGS)
    fitted, test = method.fit(data.take(np.arange(24))), data.take(np.arange(24, 36))
    scores = method.score(fitted, test)
    votes = [BertFinetuned.score(method, Fitted(arrays), test) for arrays in unflatten_arrays(fitted.arrays).values()]
    assert len({vote[0] for vote in votes}) == 3
    assert np.array_equal(scores > 0.5, np.greater(votes, 0.5).sum(0) >= 2)
    assert np.mean((scores > 0.5) == test.labels) > 0.9


def test_encoder_without_a_head_is_rejected(tiny_bert):
    with pytest.raises(UserError, match="no masked language modelling head"):
        PromptNetwork(hub.resolve_model(str(tiny_bert)), **PROMPT_SETTINGS)
