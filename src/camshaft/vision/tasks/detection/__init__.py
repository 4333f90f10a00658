"""Detection: boxes from images, scored as COCO does and written as KITTI labels, COCO files and pictures."""
