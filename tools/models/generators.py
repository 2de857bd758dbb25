"""Text generators, with the loops that their libraries write. A library is imported when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tools.models.definition import Model
from tools.models.recipes import LENGTH, Input, Size

_VOCABULARY, _STOP = 500, 2
_NEW_TOKENS = 16
_GAINS = {"embed|shared|wte": 0.1, "attention|attn|Attention": 2.0}
"""Without them, a random network repeats its last token."""

_DISTILGPT2 = "distilbert/distilgpt2"
_PROMPTS = ["The lighthouse keeper opened the", "To bake good bread, you"]


@dataclass(frozen=True, kw_only=True)
class Generator(Model):
    generate: Callable[..., Any]
    """From the inputs, by name, to tokens."""

    def __call__(self, *inputs: Any) -> list[Any]:
        return [self.generate(**{each.name: x for each, x in zip(self.inputs, inputs, strict=True)})]

    def trace(self) -> Any:
        """Most libraries' loops need known shapes, so a generator with one size is traced for that."""
        if len(self.sizes) > 1:
            return super().trace()
        specs = [tf.TensorSpec(each.shape_at(self.sizes[0]), each.dtype, each.name) for each in self.inputs]
        return tf.function(self.__call__).get_concrete_function(*specs)


def _ids(name: str) -> Input:
    return Input(name, "ids", (LENGTH,), "int32", vocabulary=_VOCABULARY)


def _of_keras_hub(network: Any, sampler: str, inputs: Sequence[Input], **options: Any) -> Generator:
    from keras_hub import samplers

    makers = {
        "greedy": samplers.GreedySampler,
        "top_k": lambda: samplers.TopKSampler(8, seed=1),
        "top_p": lambda: samplers.TopPSampler(0.8, seed=1),
        "beam": lambda: samplers.BeamSampler(3),
    }
    network.compile(sampler=makers[sampler]())

    def generate(**named: Any) -> Any:
        outputs = network.generate_step(named, stop_token_ids=(_STOP,))
        return outputs["token_ids" if "token_ids" in outputs else "decoder_token_ids"]

    options = {"sizes": (Size(1, 40), Size(3, 28)), "gains": _GAINS} | options
    return Generator(network, inputs, generate=generate, **options)


def keras_hub(architecture: str, sampler: str) -> Generator:
    from keras_hub import models

    small = {"vocabulary_size": _VOCABULARY, "num_layers": 2, "hidden_dim": 256, "intermediate_dim": 512}
    network = {
        "gpt2": lambda: models.GPT2CausalLM(models.GPT2Backbone(num_heads=4, **small)),
        "llama": lambda: models.LlamaCausalLM(
            models.LlamaBackbone(num_query_heads=8, num_key_value_heads=2, **small)
        ),
        "t5": lambda: models.T5Seq2SeqLM(models.T5Backbone(num_heads=4, **small)),
    }[architecture]()
    inputs = [
        each
        for prefix in (["encoder_", "decoder_"] if architecture == "t5" else [""])
        for each in (_ids(f"{prefix}token_ids"), Input(f"{prefix}padding_mask", "mask", (LENGTH,), "bool"))
    ]
    if architecture != "t5":
        return _of_keras_hub(network, sampler, inputs)
    # T5 does not scale its scores, and starts with small queries instead.
    gains = _GAINS | {"query_projector": 1 / 8}
    return _of_keras_hub(network, sampler, inputs, sizes=[Size(3, 28)], gains=gains)


def _of_transformers(network: Any, sampler: str, input: Input, size: Size, **options: Any) -> Generator:
    settings = {
        "greedy": {},
        "sample": {"do_sample": True, "top_k": 8, "top_p": 0.9, "repetition_penalty": 1.2, "seed": [1, 2]},
        "beam": {"num_beams": 3},
    }[sampler]

    def generate(**named: Any) -> Any:
        x = named[input.name]
        mask = {"attention_mask": tf.ones_like(x)} if x.dtype.is_integer else {}
        return network.generate(x, max_new_tokens=_NEW_TOKENS, **mask, **settings)

    return Generator(network, [input], [size], generate=generate, **options)


def transformers(architecture: str, sampler: str) -> Generator:
    import transformers as library

    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": _STOP, "decoder_start_token_id": 1}
    input = _ids("input_ids")
    if architecture == "gpt2":
        config = library.GPT2Config(_VOCABULARY, n_layer=2, n_head=4, n_embd=256, **tokens)
        network = library.TFGPT2LMHeadModel(config)
    elif architecture == "t5":
        config = library.T5Config(_VOCABULARY, 256, d_kv=64, d_ff=512, num_layers=2, num_heads=4, **tokens)
        network = library.TFT5ForConditionalGeneration(config)
    else:
        halves = {"layers": 2, "attention_heads": 4, "ffn_dim": 512}
        config = library.WhisperConfig(
            _VOCABULARY,
            d_model=256,
            max_source_positions=50,
            forced_decoder_ids=[[1, 11], [2, 12]],
            suppress_tokens=[7, 8],
            begin_suppress_tokens=[5, _STOP],
            **tokens,
            **{f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in halves.items()},
        )
        network = library.TFWhisperForConditionalGeneration(config)
        input = Input("input_features", "numbers", (80, 100))
    network.build_in_name_scope()
    return _of_transformers(network, sampler, input, Size(2, 9), gains=_GAINS | {"/q/": 1 / 8})


def _prompts(name: str) -> Input:
    from transformers import AutoTokenizer

    rows = AutoTokenizer.from_pretrained(_DISTILGPT2)(_PROMPTS)["input_ids"]
    length = min(map(len, rows))
    return Input(name, "rows", (length,), "int32", rows=[row[:length] for row in rows])


def pretrained_keras_hub() -> Generator:
    from keras_hub import models

    prompts = _prompts("token_ids")
    (given,) = prompts.shape
    shape, rows = (given + _NEW_TOKENS,), [row + [0] * _NEW_TOKENS for row in prompts.rows]
    inputs = [
        Input("token_ids", "rows", shape, "int32", rows=rows),
        Input("padding_mask", "rows", shape, "bool", rows=[[1] * given + [0] * _NEW_TOKENS]),
    ]
    network = models.GPT2CausalLM(models.GPT2Backbone.from_preset(f"hf://{_DISTILGPT2}"))
    return _of_keras_hub(network, "greedy", inputs, sizes=[Size(len(rows))], pretrained=True)


def pretrained_transformers() -> Generator:
    import transformers as library

    from tools.models.huggingface import load_published

    config = library.AutoConfig.from_pretrained(_DISTILGPT2)
    config.pad_token_id = config.eos_token_id
    network = library.TFGPT2LMHeadModel(config)
    network.build_in_name_scope()
    load_published(network, _DISTILGPT2)
    return _of_transformers(network, "greedy", _prompts("input_ids"), Size(len(_PROMPTS)), pretrained=True)
