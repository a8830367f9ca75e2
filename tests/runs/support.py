"""Data that the tests of summaries share."""

MINIMAL_SUMMARY = {
    "status": "running",
    "reason": "",
    "method": "zoom",
    **dict.fromkeys(("samples", "invalid", "rounds", "kept", "required"), 0),
    "seconds": 0.0,
    "task_seconds": 0.0,
    "train_cost": None,
    "validation_cost": None,
    "nodes": [{"status": "running", "train_cost": None}],
}
