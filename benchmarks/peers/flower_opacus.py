"""Private federated training with Flower and Opacus. Runs in the peers' environment.

Each round, a client takes one DP-SGD step on a Poisson sample, and the server runs FedAdam with a
falling step. The arguments are a role, the recipe in JSON, an address and a file of encoded rows.
"""

import itertools
import json
import os
import sys
import time

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import flwr
import numpy as np


def calibrate(recipe):
    """Prints the least noise multiplier that Opacus's tightest accountant allows."""
    from opacus.accountants.utils import get_noise_multiplier

    print(
        get_noise_multiplier(
            target_epsilon=recipe["epsilon"],
            target_delta=recipe["delta"],
            sample_rate=1 / recipe["batches"],
            steps=recipe["rounds"],
            accountant="prv",
            epsilon_tolerance=0.002,
            eps_error=0.002,
        )
    )


class Strategy(flwr.server.strategy.FedAdam):
    def __init__(self, recipe):
        rng, weights = np.random.default_rng(), []
        for inputs, outputs in itertools.pairwise(recipe["widths"]):
            # PyTorch's own initialisation, without the cost of importing it here.
            weights += [rng.uniform(-1, 1, s) / inputs**0.5 for s in ((outputs, inputs), outputs)]
        super().__init__(
            fraction_evaluate=0,
            min_fit_clients=recipe["devices"],
            min_available_clients=recipe["devices"],
            initial_parameters=self._packed(weights),
            beta_1=0.7,
        )
        self.recipe, self.began = recipe, None

    @staticmethod
    def _packed(weights):
        return flwr.common.ndarrays_to_parameters([layer.astype("f4") for layer in weights])

    def configure_fit(self, server_round, parameters, client_manager):
        instructions = super().configure_fit(server_round, parameters, client_manager)
        self.began = self.began or time.perf_counter()
        return instructions

    def aggregate_fit(self, server_round, results, failures):
        assert not failures
        self.eta = self.recipe["rate"] * (1 - (server_round - 1) / self.recipe["rounds"])
        super().aggregate_fit(server_round, results, failures)
        if server_round == self.recipe["rounds"]:
            np.savez(self.recipe["model"], *self.current_weights)
            print(time.perf_counter() - self.began, flush=True)
            # Everyone stays until the benchmark has read their memory.
            sys.stdin.read()
        return self._packed(self.current_weights), {}


def serve(recipe, address):
    config = flwr.server.ServerConfig(num_rounds=recipe["rounds"])
    flwr.server.start_server(server_address=address, config=config, strategy=Strategy(recipe))


def take_part(recipe, address, rows):
    import torch
    from opacus import PrivacyEngine
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    torch.set_num_threads(1)
    inputs, labels = map(torch.from_numpy, np.load(rows).values())
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(recipe["widths"])]
    network = nn.Sequential(*list(itertools.chain(*layers))[:-1])
    model, optimiser, loss, loader = PrivacyEngine().make_private(
        module=network,
        optimizer=torch.optim.SGD(network.parameters(), lr=1),
        criterion=nn.CrossEntropyLoss(),
        data_loader=DataLoader(TensorDataset(labels), -(-len(labels) // recipe["batches"])),
        noise_multiplier=recipe["noise"],
        max_grad_norm=recipe["clip"],
        grad_sample_mode="ghost",
    )
    assert loader.sample_rate == 1 / recipe["batches"]

    class Client(flwr.client.NumPyClient):
        def fit(self, parameters, config):
            for own, given in zip(network.parameters(), parameters, strict=True):
                own.data.copy_(torch.from_numpy(given))
            # The loader's own Poisson sample, without its slow collation of single rows.
            sample = torch.rand(len(labels)) < loader.sample_rate
            optimiser.zero_grad()
            loss(model(inputs[sample]), labels[sample]).backward()
            optimiser.step()
            return [weights.detach().numpy() for weights in network.parameters()], 1, {}

    flwr.client.start_client(server_address=address, client=Client().to_client())


if __name__ == "__main__":
    role, recipe, *arguments = sys.argv[1:]
    {"calibrate": calibrate, "server": serve, "client": take_part}[role](
        json.loads(recipe), *arguments
    )
