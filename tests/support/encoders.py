"""Encoders in local directories, and their reference vectors from transformers."""

import shutil

import torch
import transformers

from cookietheft.features.encoder import Encoder
from cookietheft.params import EncoderSpec


def make_encoder(directory, **options):
    """Return an encoder for the model in `directory`, in float32 unless `options` sets the precision."""
    return Encoder(EncoderSpec(encoder=str(directory), **{"precision": "float32"} | options))


def save_with_tiny_tokenizer(tiny_bert, directory, model):
    """Save `model` in `directory` with the tokenizer of `tiny_bert`, and return `directory`."""
    shutil.copytree(tiny_bert, directory, dirs_exist_ok=True)
    model.save_pretrained(directory)
    return directory


def compute_reference_vectors(directory, text, layer=-2):
    """Return the hidden states of `layer` as transformers computes them, of shape (tokens, width)."""
    tokens = transformers.AutoTokenizer.from_pretrained(directory)(text, return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(directory)(**tokens, output_hidden_states=True).hidden_states[
            layer
        ][0]
