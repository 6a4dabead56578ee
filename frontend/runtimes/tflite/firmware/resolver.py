"""Names the method of TFLite Micro's `MicroMutableOpResolver` that registers each operator."""

from memplan.runtimes.tflite.kernels.persistent import OPERATORS

_IRREGULAR = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def registering_method(kind: str) -> str | None:
    """Return the method, such as `AddConv2D`, or None if the runtime has no kernel for the operator."""
    if kind not in OPERATORS:
        return None
    regular = kind.title().replace("_", "") if kind.isupper() else kind.removeprefix("Signal")
    return f"Add{_IRREGULAR.get(kind, regular)}"
