"""A small convolutional classifier that shares nothing with the models it judges."""

import numpy as np
import torch
from torch import nn


class Judge:
    def __init__(self, images: np.ndarray, labels: np.ndarray, n_steps: int) -> None:
        torch.manual_seed(0)
        layers = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        layers += [
            nn.Conv2d(32, 32, 3, 1, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(64),
            nn.ReLU(),
        ]
        self.body = nn.Sequential(*layers)
        self.network = nn.Sequential(self.body, nn.Linear(64, int(labels.max()) + 1))
        x, y = self._inputs(images), torch.tensor(labels).long()
        self.network(x[:1])
        optimiser = torch.optim.AdamW(self.network.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.004, n_steps)
        for _ in range(n_steps):
            rows = torch.randint(len(x), (64,))
            optimiser.zero_grad()
            nn.functional.cross_entropy(self.network(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()

    @staticmethod
    def _inputs(images) -> torch.Tensor:
        return torch.tensor(np.asarray(images)).float()[:, None] / 127.5 - 1

    @torch.no_grad()
    def features(self, images) -> np.ndarray:
        return torch.cat([self.body(x) for x in self._inputs(images).split(500)]).double().numpy()

    @torch.no_grad()
    def predict(self, images) -> np.ndarray:
        logits = torch.cat([self.network(x) for x in self._inputs(images).split(500)])
        return logits.argmax(1).numpy()
