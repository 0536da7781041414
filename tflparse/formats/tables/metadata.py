"""Written by schema/derive_tables.py; schema/README.md explains the layout."""

# fmt: off
HEADER = {
    "identifier": "M001",
    "root": "ModelMetadata",
}

STORAGE = {
    "AssociatedFileType": "b",
    "ColorSpaceType": "b",
    "BoundingBoxType": "b",
    "CoordinateType": "b",
    "ScoreTransformationType": "b",
}

ENUMS = {
    "AssociatedFileType": {0: "UNKNOWN", 1: "DESCRIPTIONS", 2: "TENSOR_AXIS_LABELS", 3: "TENSOR_VALUE_LABELS",
        4: "TENSOR_AXIS_SCORE_CALIBRATION", 5: "VOCABULARY", 6: "SCANN_INDEX_FILE"},
    "ColorSpaceType": {0: "UNKNOWN", 1: "RGB", 2: "GRAYSCALE"},
    "BoundingBoxType": {0: "UNKNOWN", 1: "BOUNDARIES", 2: "UPPER_LEFT", 3: "CENTER"},
    "CoordinateType": {0: "RATIO", 1: "PIXEL"},
    "ScoreTransformationType": {0: "IDENTITY", 1: "LOG", 2: "INVERSE_LOGISTIC"},
}

UNIONS = {
    "ContentProperties": {1: "FeatureProperties", 2: "ImageProperties", 3: "BoundingBoxProperties",
        4: "AudioProperties"},
    "ProcessUnitOptions": {1: "NormalizationOptions", 2: "ScoreCalibrationOptions",
        3: "ScoreThresholdingOptions", 4: "BertTokenizerOptions", 5: "SentencePieceTokenizerOptions",
        6: "RegexTokenizerOptions"},
}

TABLES = {
    "AssociatedFile": (("name", "string", None), ("description", "string", None), ("type",
        "AssociatedFileType", "UNKNOWN"), ("locale", "string", None), ("version", "string", None)),
    "FeatureProperties": (),
    "ImageSize": (("width", "I", 0), ("height", "I", 0)),
    "ImageProperties": (("color_space", "ColorSpaceType", "UNKNOWN"), ("default_size", "ImageSize", None)),
    "AudioProperties": (("sample_rate", "I", 0), ("channels", "I", 0)),
    "BoundingBoxProperties": (("index", "[I]", None), ("type", "BoundingBoxType", "UNKNOWN"),
        ("coordinate_type", "CoordinateType", "RATIO")),
    "ValueRange": (("min", "i", 0), ("max", "i", 0)),
    "Content": (("content_properties_type", "ContentProperties.tag", "NONE"), ("content_properties",
        "ContentProperties", None), ("range", "ValueRange", None)),
    "NormalizationOptions": (("mean", "[f]", None), ("std", "[f]", None)),
    "ScoreCalibrationOptions": (("score_transformation", "ScoreTransformationType", "IDENTITY"),
        ("default_score", "f", 0.0)),
    "ScoreThresholdingOptions": (("global_score_threshold", "f", 0.0),),
    "BertTokenizerOptions": (("vocab_file", "[AssociatedFile]", None),),
    "SentencePieceTokenizerOptions": (("sentencePiece_model", "[AssociatedFile]", None), ("vocab_file",
        "[AssociatedFile]", None)),
    "RegexTokenizerOptions": (("delim_regex_pattern", "string", None), ("vocab_file", "[AssociatedFile]",
        None)),
    "ProcessUnit": (("options_type", "ProcessUnitOptions.tag", "NONE"), ("options", "ProcessUnitOptions",
        None)),
    "Stats": (("max", "[f]", None), ("min", "[f]", None)),
    "TensorGroup": (("name", "string", None), ("tensor_names", "[string]", None)),
    "TensorMetadata": (("name", "string", None), ("description", "string", None), ("dimension_names",
        "[string]", None), ("content", "Content", None), ("process_units", "[ProcessUnit]", None), ("stats",
        "Stats", None), ("associated_files", "[AssociatedFile]", None)),
    "CustomMetadata": (("name", "string", None), ("data", "[B]", None)),
    "SubGraphMetadata": (("name", "string", None), ("description", "string", None), ("input_tensor_metadata",
        "[TensorMetadata]", None), ("output_tensor_metadata", "[TensorMetadata]", None), ("associated_files",
        "[AssociatedFile]", None), ("input_process_units", "[ProcessUnit]", None), ("output_process_units",
        "[ProcessUnit]", None), ("input_tensor_groups", "[TensorGroup]", None), ("output_tensor_groups",
        "[TensorGroup]", None), ("custom_metadata", "[CustomMetadata]", None)),
    "ModelMetadata": (("name", "string", None), ("description", "string", None), ("version", "string", None),
        ("subgraph_metadata", "[SubGraphMetadata]", None), ("author", "string", None), ("license", "string",
        None), ("associated_files", "[AssociatedFile]", None), ("min_parser_version", "string", None)),
}
