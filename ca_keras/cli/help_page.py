"""A command's `--help`: its essential flags first, and then the others by topic."""

from absl import flags

from ca_keras.cli.command import Flags

# Besides a command's required flags, and `--data` where it has that.
_ESSENTIAL = {
    "demo": "out",
    "inspect": "ways picture",
    "train": "backbone learner ways shots iterations",
    "evaluate": "ways shots episodes",
    "compare": "backbone seeds vary values",
    "adapt": "support keep_classes",
    "predict": "top_k csv scene draw",
    "export": "gate",
    "embed": "backbone",
    "catalog build": "backbone unlabelled details scenes",
    "catalog add": "unlabelled details origin",
    "catalog remove": "photo origin date erase",
    "catalog rename": "merge",
    "catalog move": "photo",
    "catalog calibrate": "precision recall strangers scene",
    "catalog review": "scene",
    "catalog evaluate": "scene",
    "catalog refit": "scenes",
    "serve": "port",
    "catalog list": "photos",
}
_GROUPS = {
    "Reading the data": "dataset same_classes skip_unreadable target context condition columns "
    "input_key order image_key label_key",
    "Episodes": "task split ways train_ways shots queries meta_batch augment",
    "The network": "backbone network filters head image_size channels fine_tune_epochs shortlist "
    "full_context",
    "Learning": "preset learner iterations inner_steps test_steps inner_rate inner_batch "
    "first_order outer_rate schedule",
    "Contexts": "nocontext within_context swap_context erase_context across_contexts "
    "context_weight context_steps context_batch",
    "Scoring": "validate_every validation_episodes episodes baselines transductive",
    "Asking a catalogue": "among expect together explain",
    "Devices": "execution strategy",
}


def describe_flags(command: str, values: Flags) -> str:
    """Every flag, once. One that no list here names comes last."""
    left = {name: values[name] for name in values}
    required = " ".join(name for name, flag in left.items() if flag.help.endswith("Required."))
    sections = {
        "Essential flags": f"data {required} {_ESSENTIAL.get(command, '')}",
        **_GROUPS,
        "Other flags": " ".join(left),
    }
    paragraphs = []
    for title, names in sections.items():
        if own := [_described(left.pop(name)) for name in names.split() if name in left]:
            paragraphs.append("\n".join([f"{title}:", *own]))
    return "\n\n".join(paragraphs)


def _described(flag: flags.Flag) -> str:
    text, _, repeats = flag.help.partition(";\n")  # absl adds a clause to a flag that repeats.
    text += " It can be repeated." * bool(repeats)
    if flag.default is True:
        text += f" It is on unless you give --no{flag.name}."
    elif flag.default is not False and flag.default not in (None, []):
        text += f" Default: {flag.default_unparsed}."
    return flags.text_wrap(text, 100, " " * 24, f"  --{flag.name:<19} ")
