"""BERT (Devlin et al., 2019) and XLM-RoBERTa as an ONNX graph, built from safetensors weights.

The matrix products are in 8-bit integers, which is four times as fast. Each token has a scale of
its own, so no text affects another's states.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from countermark.errors import needs_extra
from countermark.kernels.arrays import Ints

FILES = ("config.json", "model.safetensors")
# x86 processors without VNNI add pairs of products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 63
_RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = ("MatMulIntegerToFloat", "MultiHeadAttention", "Gelu")


class Bert:
    """A `BertModel` or `XLMRobertaModel` of transformers, in the folder that holds its `FILES`."""

    def __init__(self, folder: Path) -> None:
        with needs_extra("meaning"):
            import safetensors
        self._config = config = json.loads((folder / FILES[0]).read_bytes())
        kind = config.get("model_type")
        if kind not in ("bert", "xlm-roberta") or config.get("hidden_act") != "gelu":
            raise ValueError("an encoder that is neither BERT nor XLM-RoBERTa needs an ONNX export")
        opener: Any = safetensors.safe_open
        self._file = opener(folder / FILES[1], "numpy")
        # Most of a multilingual model is this table, so its rows stay on disk until they are used.
        self._words = self._file.get_slice("embeddings.word_embeddings.weight")
        first = 0 if kind == "bert" else config["pad_token_id"] + 1
        self._positions = self._weight("embeddings.position_embeddings.weight")[first:]
        self._positions += self._weight("embeddings.token_type_embeddings.weight")[0]

    def _weight(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._file.get_tensor(name), np.float32)

    def inputs(self, ids: Ints) -> NDArray[np.float32]:
        """What the graph takes, [rows, tokens, dimensions], for `ids` [rows, tokens] unpadded."""
        distinct, places = np.unique(ids, return_inverse=True)
        words = np.concatenate([self._words[it : it + 1] for it in distinct.tolist()])
        summed = words[places.reshape(ids.shape)] + self._positions[: ids.shape[1]]
        return np.asarray(summed, np.float32)

    def graph(self) -> bytes:
        """The serialised model, from "inputs" to the last hidden states."""
        with needs_extra("meaning"):
            from onnx import TensorProto, helper, numpy_helper
        config = self._config
        nodes: list[Any] = []
        constants: list[Any] = []

        def node(operator: str, *inputs: Any, **attributes: Any) -> str:
            names = []
            for given in inputs:
                if not isinstance(given, str):
                    constants.append(numpy_helper.from_array(np.array(given), f"c{len(constants)}"))
                names.append(given if isinstance(given, str) else constants[-1].name)
            domain = _RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else None
            output = f"n{len(nodes)}"
            nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
            return output

        def dense(x: str, *names: str) -> list[str]:
            peak = node("ReduceMax", node("Abs", x), axes=[-1])
            peak = node("Max", peak, np.float32(1e-6))
            step, zero, outputs = np.float32(1 / 127), np.uint8(128), []
            rounded = node("QuantizeLinear", node("Div", x, peak), step, zero)
            for name in names:
                weight = self._weight(f"{name}.weight")
                scales = np.abs(weight).max(axis=1).clip(1e-12) / _LARGEST_WEIGHT
                integers = np.rint(weight / scales[:, None]).astype(np.int8).T
                product = node("MatMulIntegerToFloat", rounded, integers, step, scales, zero)
                outputs.append(
                    node("Add", node("Mul", product, peak), self._weight(f"{name}.bias"))
                )
            return outputs

        def norm(x: str, name: str) -> str:
            weights = (self._weight(f"{name}.LayerNorm.{it}") for it in ("weight", "bias"))
            return node("LayerNormalization", x, *weights, epsilon=config["layer_norm_eps"])

        def residual(x: str, inner: str, name: str) -> str:
            return norm(node("Add", x, *dense(inner, f"{name}.dense")), name)

        x = norm("inputs", "embeddings")
        for layer in (f"encoder.layer.{it}" for it in range(config["num_hidden_layers"])):
            parts = dense(x, *(f"{layer}.attention.self.{it}" for it in ("query", "key", "value")))
            mixed = node("MultiHeadAttention", *parts, num_heads=config["num_attention_heads"])
            x = residual(x, mixed, f"{layer}.attention.output")
            inner = node("Gelu", *dense(x, f"{layer}.intermediate.dense"))
            x = residual(x, inner, f"{layer}.output")

        shape = ["rows", "tokens", config["hidden_size"]]
        ends = (
            [helper.make_tensor_value_info(it, TensorProto.FLOAT, shape)] for it in ("inputs", x)
        )
        graph = helper.make_graph(nodes, "bert", next(ends), next(ends), constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        model = helper.make_model(graph, ir_version=8, opset_imports=operators)
        return bytes(model.SerializeToString())
