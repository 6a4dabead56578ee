"""Makes the six models that `onnx_savings` measures, from the Hugging Face Hub.

It needs torch, timm and transformers, which memplan does not install.
"""

import shutil
from pathlib import Path

import cyclopts
import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoModelForCausalLM, DynamicCache

IMAGE = (1, 3, 224, 224)
MINILM = "Xenova/all-MiniLM-L6-v2"


class Noise(quantization.CalibrationDataReader):
    """The scales that calibration finds change no tensor's size, so one random image serves."""

    def __init__(self) -> None:
        self._images = iter([{"input": np.random.default_rng(0).normal(size=IMAGE).astype(np.float32)}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._images, None)


class Decoder(torch.nn.Module):
    """A language model whose cache is a flat list of tensors: the key and the value of each layer."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(
            name, attn_implementation="eager", use_kernels=False
        )

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> list[torch.Tensor]:
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(tokens, attention_mask=mask, past_key_values=cache).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def make_resnets(folder: Path) -> None:
    model, path = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), folder / "resnet18.onnx"
    torch.onnx.export(model, (torch.zeros(IMAGE),), path, input_names=["input"], dynamo=False)
    quantization.quantize_static(
        path,
        folder / "resnet18_qoperator.onnx",
        Noise(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    )


def make_encoders(folder: Path) -> None:
    path = shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "minilm.onnx")
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), folder / "minilm_quantised.onnx")
    optimize_model(str(path), "bert").save_model_to_file(str(folder / "minilm_fused.onnx"))


def make_decoder(folder: Path) -> None:
    decoder = Decoder("distilbert/distilgpt2").eval()
    config = decoder.model.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past, present = ([f"{side}.{part}" for part in parts] for side in ("past_key_values", "present"))
    cache = [torch.zeros(1, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    torch.onnx.export(
        decoder,
        (torch.ones(1, 2, dtype=torch.int64), torch.ones(1, 7, dtype=torch.int64), *cache),
        folder / "distilgpt2.onnx",
        input_names=["input_ids", "attention_mask", *past],
        output_names=["logits", *present],
        dynamic_axes={"input_ids": {1: "seq"}, "attention_mask": {1: "total"}}
        | {name: {2: "past"} for name in past},
        dynamo=False,
    )


def make_models(folder: Path) -> None:
    """Download, export and write the models to FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    make_resnets(folder)
    make_encoders(folder)
    make_decoder(folder)


if __name__ == "__main__":
    cyclopts.run(make_models)
