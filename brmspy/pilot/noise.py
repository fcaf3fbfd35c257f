"""Which SDs blur the measurement of a level, so that the program can rescale its information as they move."""

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.model import Model
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.population import Population
from brmspy.priors.density import constrain


class NoiseShares:
    """A level is measured through the residual SD, and through the SDs of the blocks nested in it."""

    def __init__(self, model: Model, population: Population, estimate: Estimate) -> None:
        self.blocks, self.weights = model.blocks, estimate.information
        self.starts = np.cumsum([0, *(len(block.coefs) for block in model.blocks)])
        n_sizes = self.starts[-1] + len(population.scalar_priors)
        noises = {
            response.predictors["mu"]: population.scalars[position, noise]
            for position, response in enumerate(model.responses)
            if (noise := response.family.noise or "") in response.scalars and response.observations.se is None
        }
        self.noise_places = [population.n_linear + place for place in noises.values()]
        self.table = [np.zeros((len(block.coefs), n_sizes)) for block in model.blocks]
        for block, shares in zip(model.blocks, self.table, strict=True):
            for column, predictor in enumerate(block.predictors):
                if predictor in noises:
                    shares[column, self.starts[-1] + noises[predictor]] = 1

    def pass_up(self, child: int, parent: int, before: FloatArray, after: FloatArray) -> None:
        old, new = (np.einsum("nck,nck->k", before, self.weights @ image) for image in (before, after))
        remains = np.clip(np.divide(new, old, out=np.ones(len(old)), where=old > 0), 0, 1)
        self.table[parent] *= remains[:, None]
        names = list(zip(self.blocks[child].predictors, self.blocks[child].coefs, strict=True))
        for column, name in enumerate(
            zip(self.blocks[parent].predictors, self.blocks[parent].coefs, strict=True)
        ):
            if name in names or len(names) == 1:
                source = names.index(name) if name in names else 0
                self.table[parent][column, self.starts[child] + source] = 1 - remains[column]


def noise_sizes(population: Population, estimate: Estimate) -> FloatArray:
    """The pilot's values of what `Conditional.noise_shares` refers to."""
    scalars = map(constrain, estimate.values[population.n_linear :], population.scalar_priors)
    return np.concatenate(
        [*(np.sqrt(covariance.diagonal()) for covariance in estimate.covariances), list(scalars)]
    )
