"""The names that older schemas had and ours have not. A binary file holds no names, so only JSON needs them.

Each is under the table, enum or union that owns it today, and gives today's name for the same slot or number.
A field that was dropped gives the slot, type and default that it had. schema/README.md says how this is kept.
"""

FORMER_NAMES: dict[str, dict[str, dict[str, str | tuple[int, str, object]]]] = {
    "tflite": {
        "ActivationFunctionType": {"RELU1": "RELU_N1_TO_1"},
        "BuiltinOperator": {"RELU1": "RELU_N1_TO_1"},
        "BuiltinOptions.tag": {"MaximumOptions": "MaximumMinimumOptions", "MeanOptions": "ReducerOptions"},
        "Operator": {
            "custom_options_offset": "large_custom_options_offset",
            "custom_options_size": "large_custom_options_size",
        },
        "SignatureDef": {"method_name": "signature_key", "key": "deprecated_tag"},
        # These options became operands.
        "BatchToSpaceNDOptions": {
            "block_shape": (0, "[i]", None),
            "before_crops": (1, "[i]", None),
            "after_crops": (2, "[i]", None),
        },
        "PadOptions": {"before_padding": (0, "[i]", None), "after_padding": (1, "[i]", None)},
        "ReducerOptions": {"axis": (0, "[i]", None)},
        "SpaceToBatchNDOptions": {
            "block_shape": (0, "[i]", None),
            "before_paddings": (1, "[i]", None),
            "after_paddings": (2, "[i]", None),
        },
        "TransposeOptions": {"perm": (0, "[i]", None)},
        "UnsortedSegmentProdOptions": {"num_segments": (0, "i", 0)},
    },
    "circle": {
        "BuiltinOperator": {
            "BCQFullyConnectedOptions": "BCQ_FULLY_CONNECTED",
            "BCQGatherOptions": "BCQ_GATHER",
        },
        "RmsNormOptions": {"fused_activation_function": (1, "ActivationFunctionType", "NONE")},
        "SubGraph": {"data_format": "deprecated_data_format"},
    },
}
