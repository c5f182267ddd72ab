"""Prompt-based fine-tuning of a masked language model, with a majority vote over seeds (Wang et al., 2023)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Self, override

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn

from cookietheft.errors import UserError
from cookietheft.features import automodel, bert, hub
from cookietheft.features.encoder import WindowTokenizer
from cookietheft.methods.base import Dataset, Fitted, Needs
from cookietheft.methods.guo.baselines import BertFinetuned, average_over_windows, compute_packed_vectors
from cookietheft.methods.neural.method import Arrays
from cookietheft.runtime.checkpoints import flatten_arrays, unflatten_arrays
from cookietheft.settings import AsList

_MASK = "[MASK]"


class PromptNetwork(nn.Module):
    """A masked language model that maps token ids to the logit of each label word at the prompt's mask."""

    def __init__(self, model: hub.ModelSnapshot, prompt: str, label_words: Sequence[str]) -> None:
        super().__init__()
        self.tokenizer = tokenizer = WindowTokenizer(model)
        try:
            self.language_model = automodel.load_network("AutoModelForMaskedLM", model, dtype=torch.float32)
        except UserError:
            raise UserError(
                f"{model.name} has no masked language modelling head; use an encoder that has one, such as BERT"
            ) from None
        self.is_standard_bert = bert.is_standard_bert(model)
        before, after = prompt.split(_MASK)
        before_ids, after_ids = tokenizer.encode_texts([f" {before.strip()}", after])
        mask_id = tokenizer.tokenizer.token_to_id(tokenizer.mask_token or "")
        assert mask_id is not None
        prompt_ids = [*before_ids, mask_id, *after_ids]
        self.mask_position = -len(after_ids) - len(tokenizer.suffix_ids) - 1
        tokenizer.suffix_ids = prompt_ids + tokenizer.suffix_ids  # so that every window ends with the prompt
        tokenizer.max_content_tokens -= len(prompt_ids)
        if tokenizer.max_content_tokens < len(prompt_ids):
            raise UserError(f"the prompt fills over half of the input of {model.name}; shorten `prompt`")
        self.label_ids = tokenizer.encode_texts([f" {word}" for word in label_words])
        if self.label_ids[0] == self.label_ids[1] or not all(self.label_ids):
            raise UserError(f"{model.name} cannot distinguish {' from '.join(label_words)}; change `label_words`")

    @override
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return average_over_windows(self._compute_label_logits, self.tokenizer, ids, mask)

    def _compute_label_logits(self, windows: list[list[int]], device: torch.device) -> Tensor:
        """Return the label words' logits, of shape (windows, 2). A word of several tokens gets their mean."""
        model = self.language_model
        if self.is_standard_bert and device.type != "cuda":
            logits = model.cls(compute_packed_vectors(model.bert, windows, self.mask_position))
        else:
            batch = automodel.pad_windows(windows, model.config.pad_token_id, device)
            positions = [len(window) + self.mask_position for window in windows]
            logits = model(**batch).logits[range(len(windows)), positions]
        return torch.stack([logits[:, token_ids].mean(1) for token_ids in self.label_ids], 1)


class PromptFinetuned(BertFinetuned):
    """An encoder and its own output head, fine-tuned to complete a prompt that follows the transcript."""

    lr: PositiveFloat = 2e-5
    """The peak learning rate of Adam, reached after a warm-up over the first 10% of the steps."""
    batch: PositiveInt = 8
    """The maximum number of transcripts per batch."""
    prompt: str = "The diagnosis is [MASK]."
    """The sentence that is appended to each window of a transcript."""
    label_words: Annotated[tuple[str, str], AsList] = ("healthy", "dementia")
    """The words that fill the mask for a control and for a case."""
    voters: PositiveInt = 3
    """The odd number of models that vote. Their seeds count up from `seed`."""

    @field_validator("prompt")
    @classmethod
    def _validate_prompt(cls, prompt: str) -> str:
        if prompt.count(_MASK) != 1:
            raise ValueError(f"invalid value {prompt!r}: expected a sentence with exactly one {_MASK}")
        return prompt

    @field_validator("voters")
    @classmethod
    def _validate_voters(cls, count: int) -> int:
        if count % 2 == 0:
            raise ValueError(f"invalid value {count}: expected an odd number, so that no vote is tied")
        return count

    @override
    def needs(self) -> Needs:
        return replace(super().needs(), two_classes=True)

    @override
    def build_network(self, data: Dataset, arrays: Arrays) -> nn.Module:
        return PromptNetwork(hub.resolve_encoder(data.vectors(self.speech).manifest), self.prompt, self.label_words)

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        for models in zip(*(BertFinetuned.fit_folds(voter, data, train_indices) for voter in self._list_voters())):
            arrays = flatten_arrays({index: model.arrays for index, model in enumerate(models)})
            yield Fitted(arrays, pd.DataFrame([model.log for model in models]).mean().to_dict())

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        """Return the median of the voters' probabilities, which exceeds 0.5 exactly if a majority votes for a case."""
        voter_arrays = unflatten_arrays(fitted.arrays).values()
        return np.median([BertFinetuned.score(self, Fitted(arrays), data) for arrays in voter_arrays], 0)

    def _list_voters(self) -> list[Self]:
        return [self.model_copy(update={"seed": self.seed + index}) for index in range(self.voters)]
