"""The ways in which a folder or a file can give photos their classes. Each has a reader, and `layout` names one."""

NAMES = (
    "folders",
    "top-folders",
    "sorted",
    "table",
    "roboflow",
    "huggingface",
    "label-studio",
    "timelapse",
    "camtrap-dp",
    "coco",
    "yolo",
    "xmp",
)
