"""The spec-driven actions: gen_trt_engine, evaluate and inference."""
