"""An environment and a replay buffer for reinforcement learning."""

import torch

from benchmarks.programs.data import draw


class CartPoles:
    """Several poles to balance, each begun again when it falls. A push lies between -1 and 1."""

    def __init__(self, count):
        self.state, self.ages, self.lives = self._fresh(count), torch.zeros(count), []

    @staticmethod
    def _fresh(count):
        return torch.empty(count, 4).uniform_(-0.05, 0.05)

    def step(self, push):
        """Gives the next states, before any restart, and which poles fell."""
        _, speed, angle, spin = self.state.T
        force = (10 * push + 0.05 * spin**2 * angle.sin()) / 1.1
        turn = (9.8 * angle.sin() - angle.cos() * force) / (2 / 3 - angle.cos() ** 2 / 22)
        after = self.state + 0.02 * torch.stack([speed, force - turn * angle.cos() / 22, spin, turn], 1)
        fell = (after[:, 0].abs() > 2.4) | (after[:, 2].abs() > 0.21)
        self.ages += 1
        self.lives += self.ages[fell].tolist()
        self.ages[fell] = 0
        self.state = torch.where(fell[:, None], self._fresh(len(after)), after)
        return after, fell.float()


class Replay:
    """The latest transitions of a world, which begin with some random pushes."""

    def __init__(self, world, random_push, size=5000):
        self.world, self.size, self.columns = world, size, None
        for _ in range(60):
            self.act(random_push(len(world.state)))

    def act(self, push):
        new = [self.world.state, push, *self.world.step(push)]
        self.columns = (
            [torch.cat(pair)[-self.size :] for pair in zip(self.columns, new, strict=True)] if self.columns else new
        )

    def sample(self, count):
        """States, pushes, next states, and falls."""
        return draw(self.columns, count)
