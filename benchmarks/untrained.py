"""python -m benchmarks.untrained BUNDLE OUT

Writes a bundle with the weights that the model had before its training, to decode and score.
"""

import sys
from pathlib import Path

import torch

from stapes.bundle import write_bundle
from stapes.bundle.blueprint import Blueprint

if __name__ == "__main__":
    blueprint = Blueprint.load(Path(sys.argv[1]))
    torch.manual_seed(blueprint.recipe.train.seed)
    write_bundle(Path(sys.argv[2]), blueprint, blueprint.build().model.state_dict(), {})
