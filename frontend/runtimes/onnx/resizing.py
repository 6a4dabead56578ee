"""The output shape of Resize and Upsample, which depends on the precision of a runtime's arithmetic."""

from collections.abc import Mapping

import numpy as np
import onnx

from memplan.runtimes.onnx.dimensions import Partial
from memplan.runtimes.onnx.graph import Tensor

OPERATORS = ("Resize", "Upsample")


def with_room_for_rounding(
    node: onnx.NodeProto, version: int, inputs: Mapping[str, Tensor], inferred: Partial
) -> Partial:
    """The inferred output, with each axis as long as either float32 or float64 makes it.

    Scaling 100 by 0.7 gives 70 in float32, which onnxruntime uses, and 69 in float64, which onnx uses.
    """
    source = inputs[node.input[0]].shape
    if source is None or inferred.shape is None:
        return inferred
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    values = [inputs[name].value if name else None for name in node.input] + [None] * 3
    scales = attributes.get("scales", values[2 if node.op_type == "Resize" and version >= 11 else 1])
    sizes, policy = values[3], attributes.get("keep_aspect_ratio_policy", b"stretch")
    axes = attributes.get("axes") or range(len(source))
    # An axis that only the run decides gets no size here, so its stand-in of 0 is never used.
    lengths = [length if isinstance(length := source[axis], int) else 0 for axis in axes]
    shape = list(inferred.shape)
    for precision in np.float32, np.float64:
        given = np.array(lengths, precision)
        if scales is not None and len(scales) == len(axes):
            with np.errstate(all="ignore"):
                scaled = given * np.array(scales, precision)
        elif sizes is not None and len(sizes) == len(axes) and policy != b"stretch" and all(lengths):
            ratios = np.divide(sizes.astype(precision), given)
            scaled = given * (ratios.min() if policy == b"not_larger" else ratios.max()) + 0.5
        else:
            return inferred
        for axis, length in zip(axes, scaled, strict=True):
            if isinstance(known := shape[axis], int) and np.isfinite(length) and known >= 0:
                shape[axis] = max(known, int(length))
    return inferred._replace(shape=shape)
