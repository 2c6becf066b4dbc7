"""Tiny vision transformers with random weights, in the layout that `transformers` saves."""

import json

import numpy as np

WIDTH, LAYERS, PATCH = 8, 4, 4


def write_siglip(folder, seed=0):
    from safetensors.numpy import save_file

    square, row = (WIDTH, WIDTH), (WIDTH,)
    perceptron = {"mlp.fc1": (12, WIDTH), "mlp.fc2": (WIDTH, 12)}
    block = {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
    block |= {"layer_norm1": row, "layer_norm2": row, **perceptron}
    head = {"attention.out_proj": square, "layernorm": row, **perceptron}
    layers = {f"encoder.layers.{n}.{name}": s for n in range(LAYERS) for name, s in block.items()}
    layers |= {f"head.{name}": shape for name, shape in head.items()}
    layers |= {"embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH), "post_layernorm": row}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {
        "embeddings.position_embedding.weight": (16, WIDTH),
        "head.probe": (1, 1, WIDTH),
        "head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "head.attention.in_proj_bias": (3 * WIDTH,),
    }
    weights = {f"vision_model.{name}": own for name, own in random_weights(shapes, seed).items()}
    sizes = {"hidden_size": WIDTH, "intermediate_size": 12, "image_size": 16, "patch_size": PATCH}
    vision = {**sizes, "num_hidden_layers": LAYERS, "num_attention_heads": 2}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(
        json.dumps({"model_type": "siglip", "vision_config": vision})
    )
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_owl(folder):
    from safetensors.numpy import save_file

    square, row, words = (WIDTH, WIDTH), (WIDTH,), ["a", "photo", "of", "can", "box"]
    block = {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
    block |= {
        "layer_norm1": row,
        "layer_norm2": row,
        "mlp.fc1": (12, WIDTH),
        "mlp.fc2": (WIDTH, 12),
    }
    vision, text = "owlvit.vision_model", "owlvit.text_model"
    layers = {
        f"{tower}.encoder.layers.{n}.{name}": shape
        for tower in (vision, text)
        for n in range(2)
        for name, shape in block.items()
    }
    norms = f"{vision}.pre_layernorm", f"{vision}.post_layernorm", f"{text}.final_layer_norm"
    layers |= dict.fromkeys((*norms, "layer_norm"), row) | {"box_head.dense2": (4, WIDTH)}
    layers |= dict.fromkeys(("box_head.dense0", "box_head.dense1", "class_head.dense0"), square)
    layers |= dict.fromkeys(("class_head.logit_scale", "class_head.logit_shift"), (1, WIDTH))
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {
        f"{vision}.embeddings.class_embedding": row,
        f"{vision}.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        f"{vision}.embeddings.position_embedding.weight": (17, WIDTH),
        f"{text}.embeddings.position_embedding.weight": (16, WIDTH),
        f"{text}.embeddings.token_embedding.weight": (len(words) + 2, WIDTH),
        "owlvit.text_projection.weight": square,
    }
    sizes = {"hidden_size": WIDTH, "intermediate_size": 12}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    config = {
        "model_type": "owlvit",
        "projection_dim": WIDTH,
        "vision_config": {**sizes, "image_size": 16, "patch_size": PATCH},
        "text_config": {**sizes, "vocab_size": len(words) + 2},
    }
    tokens = [*(f"{word}</w>" for word in words), "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.json").write_text(json.dumps({own: n for n, own in enumerate(tokens)}))
    save_file(random_weights(shapes, 0), folder / "model.safetensors", {"format": "pt"})
    return folder


def random_weights(shapes, seed):
    rng = np.random.RandomState(seed)
    return {
        name: np.float32(
            0.3 * rng.normal(size=shape) * (0.1 if "bias" in name else 1)
            + ("norm" in name and "weight" in name)
        )
        for name, shape in shapes.items()
    }


def ramps(side):
    """One fixed image in [0, 1]."""
    y, x = np.mgrid[:side, :side] / side
    return np.float32(np.stack([y, x, (np.sin(40 * x * y) + 1) / 2], axis=-1))[None]
