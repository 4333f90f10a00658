"""pycocotools' figures, to hold ours to."""

import copy

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from camshaft.vision.coco_scores import FIGURES


def oracle_scores(truth, found, kind="bbox", category_ids=None):
    """For the contents of an annotation file and of a results file."""
    dataset = COCO()
    dataset.dataset = {"info": {}} | copy.deepcopy(truth)
    dataset.createIndex()
    # Given both, pycocotools would take a mask's area from its box.
    other = "segmentation" if kind == "bbox" else "bbox"
    results = [{key: value for key, value in record.items() if key != other} for record in found]
    evaluation = COCOeval(dataset, dataset.loadRes(copy.deepcopy(results)), kind)
    evaluation.params.catIds = category_ids or evaluation.params.catIds
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return dict(zip(FIGURES, evaluation.stats, strict=True))
