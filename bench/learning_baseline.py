"""The paper's principle as it is usually written: PyTorch, minibatches and Monte Carlo."""

import math

import numpy as np
import torch

import fastope

EPOCHS, BATCH, DRAWS, RATE, DELTA = 20, 128, 32, 0.02, 0.05


def fit(log: dict[str, np.ndarray], prior: fastope.GaussianPolicy, threads: int):
    """A Gaussian policy that maximises V̂ − ρ − B in its mean, σ, α and λ, by Adam."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    features, action = torch.as_tensor(log["context"]), torch.as_tensor(log["action"])
    reward, centre = torch.tensor(log["reward"]).float(), torch.tensor(prior.mean).float()
    log_logger, n = torch.tensor(log["propensity"]).log().float(), len(action)
    mean = centre.clone().requires_grad_()
    # ln σ, the logit of α, and ln λ
    hyper = torch.tensor([0.0, math.log(n**0.25 - 1), math.log(0.05)], requires_grad=True)
    optimiser = torch.optim.Adam([mean, hyper], RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS * math.ceil(n / BATCH))
    for _ in range(EPOCHS):
        for rows in torch.randperm(n).split(BATCH):
            sigma, alpha, lam = hyper[0].exp(), hyper[1].sigmoid(), hyper[2].exp()
            chances = _probabilities(features[rows] @ mean.T / sigma)
            kl = ((mean - centre).square().sum() + mean.numel() * (sigma**2 - 1 - 2 * hyper[0])) / 2
            logs, played = log_logger[rows], action[rows, None]
            smoothed = reward[rows, None] * (-alpha * logs.gather(1, played)).exp()
            t = chances.gather(1, played)
            estimate = (t * smoothed).mean()
            bias = 1 - (chances * ((1 - alpha) * logs).exp()).sum(1).mean()
            variance = (chances * ((1 - 2 * alpha) * logs).exp()).sum(1).mean()
            variance = variance + (t * smoothed**2).mean()
            radius = ((kl + math.log(4 * math.sqrt(n) / DELTA)) / (2 * n)).sqrt()
            radius = radius + (kl + math.log(4 * 101 * 64 / DELTA)) / (n * lam) + lam * variance / 2
            optimiser.zero_grad()
            (radius + bias - estimate).backward()
            optimiser.step()
            schedule.step()
    return fastope.GaussianPolicy(mean.detach().numpy(), hyper[0].exp().item())


def _probabilities(scores: torch.Tensor) -> torch.Tensor:
    """π_k = E Π_{j≠k} Φ(ε + s_k − s_j), over draws of a standard normal ε."""
    rows, actions = scores.shape
    others = (torch.arange(actions)[:, None] + torch.arange(1, actions)) % actions
    gaps = (scores[:, :, None] - scores[:, others]).permute(2, 0, 1)[..., None]
    noise = torch.randn(rows, 1, DRAWS)
    factors = 1 + torch.erf((gaps + noise) * 0.5**0.5)
    # A chain of products is far quicker to differentiate than torch.prod.
    return math.prod(factors.unbind(0)).mean(-1) * 0.5 ** (actions - 1)
