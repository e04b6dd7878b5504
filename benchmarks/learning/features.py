"""Run the frozen vision tower over a dataset's plots beforehand, so that the times compared are of training alone."""

from pathlib import Path

import torch

from htsr_npu.config.defaults import MAX_PIXELS
from htsr_npu.data.examples import read_examples
from htsr_npu.inference.service import with_pictures
from htsr_npu.models.hub import model_folder
from htsr_npu.models.requests import LocalModel, Request
from htsr_npu.stack.devices import load_profile
from htsr_npu.verl_ext.rollout.answering import Answerer


def store_features(dataset: Path) -> None:
    """Fill HTSR_TOWER_CACHE with the features of the training plots that it lacks."""
    profile = load_profile("cpu")
    answerer = Answerer(LocalModel(model_folder(profile.model), profile.dtype, MAX_PIXELS))
    tower = answerer.sampler.tower
    assert tower
    for example in read_examples(dataset, "train"):
        _, pictures = answerer.encode(Request(with_pictures(example.messages, example.picture_bytes()), 1, 0))
        if tower.lacking([key := tower.key(pictures)]):
            tower.encode({key: pictures}, torch.device("cpu"))
