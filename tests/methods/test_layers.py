"""Tests of the optimized layers against the torch and transformers implementations."""

import pytest
import torch
import torch.nn.functional as F
import transformers

from cookietheft.methods.guo.baselines import compute_packed_vectors
from cookietheft.methods.liu.baselines import RCNN
from cookietheft.methods.neural.layers import apply_dropout, compute_attention
from cookietheft.runtime import hardware


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_matches_rate_preserves_mean_and_is_seeded(p):
    with hardware.fork_seeded_rng(0):
        first, second = (apply_dropout(torch.ones(999, 201), p) for _ in range(2))
    with hardware.fork_seeded_rng(0):
        assert torch.equal(apply_dropout(torch.ones(999, 201), p), first)
    assert not torch.equal(first, second)
    assert ((first == 0).float().mean().item(), first.mean().item()) == pytest.approx((p, 1), abs=0.01)


def test_attention_matches_torch():
    query, key, value = torch.randn(3, 2, 4, 5, 8)
    mask = (torch.arange(5) < torch.tensor([[3], [5]]))[:, None, None]
    torch.testing.assert_close(
        compute_attention(query, key, value, mask), F.scaled_dot_product_attention(query, key, value, mask)
    )


def test_packed_cls_vectors_match_transformers_values_and_gradients(tiny_bert):
    model, windows = transformers.BertModel.from_pretrained(tiny_bert).eval(), [[2, 9, 8, 7, 3], [2, 11, 3]]
    expected = torch.stack([model(torch.tensor([window])).last_hidden_state[0, 0] for window in windows])
    actual = compute_packed_vectors(model, windows)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    weight = model.encoder.layer[0].attention.self.key.weight
    torch.testing.assert_close(
        *(torch.autograd.grad(cls_vectors[:, 0].sum(), weight)[0] for cls_vectors in (actual, expected)),
        atol=1e-5,
        rtol=1e-4,
    )


def test_rcnn_disables_autocast_for_lstm_on_gpu(monkeypatch):
    """CPU autocast simulates GPU autocast, under which cuDNN would run the LSTM in float16."""
    network, autocast_states = RCNN(4, 4, 0, 2), []
    network.onward.register_forward_pre_hook(lambda *_: autocast_states.append(torch.is_autocast_enabled("cpu")))
    monkeypatch.setattr(hardware, "get_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda: True)
    monkeypatch.setattr(hardware, "autocast", lambda dtype: torch.autocast("cpu", enabled=dtype == torch.bfloat16))
    with torch.autocast("cpu"):
        network(torch.ones(1, 3, 4), torch.ones(1, 3, dtype=torch.bool))
    assert autocast_states == [False]
