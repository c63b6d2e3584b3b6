"""Shapes from real models, in families that the classes share. Each family runs from tiny to large."""

import random

Shape = tuple[int, ...]

FAMILIES: dict[str, dict[str, Shape]] = {
    # batch, tokens, features
    "tokens": {
        "bert-tiny": (1, 32, 128),
        "minilm": (1, 64, 384),
        "vit-small": (1, 197, 384),
        "t5-small": (4, 128, 512),
        "whisper-tiny": (1, 1500, 384),
        "bert-base": (16, 128, 768),
        "vit-large": (16, 197, 1024),
        "gpt2-xl": (4, 1024, 1600),
        "llama2-7b": (2, 2048, 4096),
        "llama2-13b": (2, 4096, 5120),
    },
    # batch, channels, height, width
    "images": {
        "resnet20": (1, 64, 8, 8),
        "resnet18": (1, 512, 7, 7),
        "mobilenetv2": (1, 96, 28, 28),
        "efficientnet-b0": (2, 672, 14, 14),
        "yolov5s": (2, 256, 40, 40),
        "convnext-tiny": (4, 96, 56, 56),
        "sd15-unet": (2, 320, 64, 64),
        "vgg16": (16, 512, 28, 28),
        "sd15-vae": (1, 256, 256, 256),
        "resnet50": (64, 256, 56, 56),
    },
    # batch, channels, length
    "signals": {
        "matchboxnet": (1, 64, 128),
        "fastspeech2": (1, 256, 100),
        "tacotron2": (1, 512, 160),
        "quartznet": (2, 256, 512),
        "wavenet": (1, 32, 16000),
        "conv-tasnet": (1, 512, 3200),
        "whisper-base": (2, 512, 3000),
        "hifigan": (8, 128, 8192),
        "whisper-large": (4, 1280, 3000),
        "wav2vec2": (8, 512, 9600),
    },
    # batch, channels, depth, height, width
    "volumes": {
        "voxnet": (1, 32, 6, 6, 6),
        "c3d": (1, 512, 2, 7, 7),
        "3d-gan": (1, 256, 8, 8, 8),
        "i3d": (1, 192, 8, 14, 14),
        "r3d-18": (1, 128, 8, 28, 28),
        "slowfast": (2, 8, 32, 56, 56),
        "x3d-m": (2, 24, 16, 56, 56),
        "vnet": (1, 32, 64, 64, 32),
        "nnunet": (1, 64, 64, 64, 64),
        "3d-unet": (1, 64, 64, 80, 80),
    },
    # rows, inputs, outputs of a linear layer
    "products": {
        "bert-tiny": (32, 128, 128),
        "minilm": (64, 384, 1536),
        "vit-small": (197, 384, 1152),
        "t5-small": (512, 2048, 512),
        "whisper-tiny": (1500, 384, 1536),
        "bert-base": (2048, 768, 3072),
        "vit-large": (3152, 4096, 1024),
        "gpt2-xl": (4096, 1600, 4800),
        "llama2-7b": (4096, 4096, 11008),
        "llama2-13b": (8192, 5120, 5120),
    },
    # batch, heads, tokens, features per head
    "heads": {
        "bert-tiny": (1, 2, 32, 64),
        "minilm": (1, 12, 64, 32),
        "vit-small": (1, 6, 197, 64),
        "t5-small": (4, 8, 128, 64),
        "whisper-tiny": (1, 6, 1500, 64),
        "bert-base": (16, 12, 128, 64),
        "vit-large": (16, 16, 197, 64),
        "gpt2-xl": (4, 25, 1024, 64),
        "llama2-7b": (1, 32, 2048, 128),
        "llama2-13b": (1, 40, 2048, 128),
    },
}


def draw(families: tuple[str, ...], seed: str) -> dict[str, Shape]:
    """Return ten shapes from small to large, by model name. Each comes from a randomly chosen one of `families`.

    Every class thus spans the same range of sizes, and size does not give the class away.
    """
    choose = random.Random(seed).choice
    return dict(choose(step) for step in zip(*(FAMILIES[name].items() for name in families), strict=True))
