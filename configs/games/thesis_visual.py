"""Tables 5.3 and 5.4. Set data to ImageNet, and ood_data to the 80 other classes."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.game = "visual"
    config.encoders = ("frozen", "scratch_resnet50")
    config.shared = (False, True)
    config.augment = (False, True)
    config.image_size = 224
    config.max_images = 0
    config.eval_objects = 50000
    config.blobs = 49152
    config.vocab_size = (2048,)
    config.hidden = 2048
    config.epochs = 100
    config.seeds = 1
    return config
