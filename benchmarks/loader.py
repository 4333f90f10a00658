"""The usual PyTorch evaluation loop, with the recipe that `data_path` gives camshaft."""

import time
from pathlib import Path

import torch
from torchvision import datasets, transforms

from zoo.catalogue import find
from zoo.networks import Network

_WORKERS = 16
_WARM_UP_BATCHES = 4 * _WORKERS
"""More than the workers prepare ahead, so that no timed batch was made before the clock started."""
_TIMED_BATCHES = 10 * _WORKERS


class LoaderLoop:
    def __init__(self, model: str, images: Path, batch: int) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        recipe = transforms.Compose(
            [
                transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
                transforms.CenterCrop(224),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )
        self._loader = torch.utils.data.DataLoader(
            datasets.ImageFolder(images, recipe),
            batch,
            num_workers=_WORKERS,
            pin_memory=True,
            multiprocessing_context="fork",
        )
        self._network = Network(find(model)).eval().half().to("cuda", memory_format=torch.channels_last)

    def images_per_second(self) -> float:
        right, started = torch.zeros((), device="cuda"), 0.0
        for number, (images, labels) in enumerate(self._loader):
            if number in (_WARM_UP_BATCHES, _WARM_UP_BATCHES + _TIMED_BATCHES):
                torch.cuda.synchronize()
                if started:
                    break
                started = time.perf_counter()
            images = images.cuda(non_blocking=True).to(torch.float16, memory_format=torch.channels_last)
            right += (self._network(images)[0].argmax(1) == labels.cuda(non_blocking=True)).sum()
        return float(_TIMED_BATCHES * self._loader.batch_size / (time.perf_counter() - started))
