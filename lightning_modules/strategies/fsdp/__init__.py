"""FSDP2, with context, tensor and pipeline parallelism on one device mesh."""
