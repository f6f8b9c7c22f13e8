import pytest
import torch

from envhub.lightning_modules import (
    GSPO,
    KL,
    Aggregation,
    ClippedLoss,
    Critic,
    ImportanceWeights,
    LossInputs,
)


def losses_and_gradients(loss, ratios, advantages, sequence_ratios=None):
    logprobs, zeros = torch.tensor(ratios).log().requires_grad_(), torch.zeros(len(ratios))
    means = sequence_ratios and torch.tensor(sequence_ratios).log()
    losses, clipped = loss(LossInputs(logprobs, zeros, torch.tensor(advantages), zeros + 1, means))
    losses.sum().backward()
    assert clipped.tolist() == [gradient == 0 for gradient in logprobs.grad]
    return losses.tolist() + logprobs.grad.tolist()


def test_the_clipped_loss_by_hand():
    loss = ClippedLoss(clip_low=0.2, clip_high=0.28, entropy_bonus=0.1)
    found = losses_and_gradients(loss, [1.5, 1.5, 0.5, 0.5, 1.25], [1.0, -1, 1, -1, 1])
    assert found == pytest.approx([-1.38, 1.4, -0.6, 0.7, -1.35, 0, 1.5, -0.5, 0, -1.25])


def test_the_barrier_adds_the_uniform_kl_even_where_there_is_no_advantage():
    zeros, loss = torch.zeros(2), ClippedLoss(barrier=0.5)
    inputs = LossInputs(zeros, zeros, zeros, zeros, uniform_kls=torch.tensor([3.0, 0]))
    assert (loss(inputs).losses.tolist(), loss.needs_advantage) == ([1.5, 0], False)


def test_dual_clip_bounds_only_negative_advantages():
    found = losses_and_gradients(ClippedLoss(dual_clip=3), [2.0, 5, 1e38, 5], [-2.0, -2, -9, 1])
    assert found == pytest.approx([4, 6, 27, -1.2, 4, 0, 0, 0])


def test_gspo_clips_by_the_sequence_and_not_by_the_token():
    loss = GSPO(clip_low=0.1, clip_high=0.1)
    found = losses_and_gradients(loss, [3.0, 1, 1], [1.0, 1, -1], [1.05, 1.2, 1.2])
    assert found == pytest.approx([-1.05, -1.1, 1.2, -1.05, 0, 1.2])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"mode": "token_mean"}, [1 / 4] * 4),
        ({"mode": "seq_mean_token_mean"}, [1 / 6, 1 / 2, 1 / 6, 1 / 6]),
        ({"mode": "seq_mean_token_sum"}, [1 / 2] * 4),
        ({"mode": "constant", "max_length": 10}, [1 / 20] * 4),
    ],
)
def test_aggregation_by_hand(settings, expected):
    assert Aggregation(**settings).weights(torch.tensor([7, 2, 7, 7])).tolist() == pytest.approx(
        expected
    )


def test_the_kl_estimators_have_the_expectations_that_they_should():
    logits = torch.tensor([0.3, -0.2, 0.9], dtype=torch.float64, requires_grad=True)
    ours, theirs = logits.log_softmax(0), torch.tensor([0.5, 0.3, 0.2]).double().log()
    forward, reverse = ours.exp() @ (ours - theirs), theirs.exp() @ (theirs - ours)

    def expected(**settings):
        return ours.exp().detach() @ KL(**settings)(ours, theirs)

    def gradient(value):
        return torch.autograd.grad(value, logits, retain_graph=True)

    torch.testing.assert_close([expected(term="reward"), expected()], [forward, forward])
    torch.testing.assert_close(gradient(expected(estimator="k2")), gradient(forward))
    torch.testing.assert_close(gradient(expected(estimator="k3")), gradient(reverse))
    assert KL()(torch.tensor([-500.0]), torch.zeros(1)) == 10


def test_importance_weights_by_hand():
    log_ratios, sequences = torch.tensor([0.5, 3, 1.5, 2]).log(), torch.tensor([0, 0, 1, 1])
    for settings, expected in [
        ({}, [0.5, 2.5, 1.5, 2]),
        ({"mask": True}, [0.5, 0, 1.5, 2]),
        ({"level": "sequence"}, [1.5, 1.5, 2.5, 2.5]),
    ]:
        weights = ImportanceWeights(cap=2.5, **settings)(log_ratios, sequences)
        assert weights.tolist() == pytest.approx(expected)


def test_the_value_loss_by_hand():
    values, old, targets = torch.tensor([[2.0, 2, 0.25], [0, 0, 0], [3, 1, 1]])
    assert Critic(clip=0.5).losses(values, old, targets).tolist() == [3.125, 0.5, 0.28125]
    assert Critic(clip=None).losses(values, old, targets).tolist() == [0.5, 0.5, 0.28125]
